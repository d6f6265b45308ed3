"""Fresh virtualenvs that hold a script's packages and nothing else, not even pip."""

import importlib.util
import os
import shutil
import sys
import sysconfig
import venv
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from runtape_sdk.core.errors import BadOption
from runtape_sdk.repro.pins import installed, origin, with_requirements
from runtape_sdk.repro.processes import last_lines, run_program
from runtape_sdk.store.folder import make_private_folder, store_root

_PIP_SECONDS = 1800


class Installer:
    """Wheels are fetched once into the store, and each virtualenv is filled from there."""

    def __init__(self, requirements: Sequence[Requirement], *, offline: bool, complete: bool) -> None:
        """`complete` says that the list already holds all that its packages require."""
        self._offline, self._fetched = offline, offline
        self._flags = ["--no-deps"] if complete else []
        self._wheels = store_root() / "wheels"
        self._wanted: list[str] = []
        copies = []
        for required in requirements:
            if required.marker and not required.marker.evaluate():
                continue
            package = None if required.url else installed(required.name)
            fits = package and package.files and required.specifier.contains(package.version, prereleases=True)
            # What came from a path or a repository is on no index, where its name may be a stranger's.
            if package and fits and (offline or origin(package)):
                copies.append(package)
            elif offline and required.url and not required.url.startswith("file:"):
                raise BadOption(f"{required} would have to be fetched, which --offline forbids.")
            else:
                self._wanted.append(str(required))
        self.copied = {package.name: package for package in copies} if complete else with_requirements(copies)

    def create(self, folder: Path) -> Path:
        """Gives the new virtualenv's Python."""
        venv.EnvBuilder(with_pip=False, symlinks=os.name != "nt").create(folder)
        paths = sysconfig.get_paths("venv", vars={"base": str(folder), "platbase": str(folder)})
        python = Path(paths["scripts"]) / ("python.exe" if os.name == "nt" else "python")
        for package in self.copied.values():
            _copy(package, Path(paths["purelib"]))
        if self._wanted:
            make_private_folder(self._wheels)
            pip = _pip(python, folder.parent / "pip")
            if not self._fetched:
                self._run([*pip, "wheel", "--wheel-dir", str(self._wheels)], local=False)
                self._fetched = True
            self._run([*pip, "install", "--no-compile", "--no-index"], local=True)
        return python

    def _run(self, command: list[str], *, local: bool) -> None:
        variables = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}
        if local:  # pip's own settings may name links on the network, which --no-index does not turn off
            links = [link for link in os.environ.get("PIP_FIND_LINKS", "").split() if not link.startswith("http")]
            variables |= {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": " ".join(links)}
        command = [*command, *self._flags, "--find-links", str(self._wheels), *self._wanted]
        ended = run_program(command, _PIP_SECONDS, variables=variables)
        if ended.code != 0:
            where = " from local caches. Run it once without --offline" if self._offline else ""
            raise BadOption(
                f"Cannot install {', '.join(self._wanted)}{where}. pip said:\n{last_lines(ended.errors, 4)}"
            )


def _pip(python: Path, spare: Path) -> list[str]:
    """A pip that works on another Python. Where this environment has none, one is set up beside the virtualenvs."""
    own = importlib.util.find_spec("pip") and installed("pip")
    host = Path(sys.executable)
    if not own or tuple(map(int, own.version.split(".")[:2])) < (22, 3):
        host = spare / python.parent.name / python.name
        if not host.exists():
            try:
                venv.EnvBuilder(with_pip=True, symlinks=os.name != "nt").create(spare)
            except (Exception, SystemExit) as error:
                raise BadOption("The script's packages need pip, and this Python has none. Install pip.") from error
    return [str(host), "-m", "pip", "--python", str(python)]


def _copy(package: metadata.Distribution, site: Path) -> None:
    for file in package.files or ():
        source = Path(str(file.locate()))
        if ".." not in file.parts and not file.is_absolute() and file.suffix != ".pyc" and source.is_file():
            (site / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, site / file)
