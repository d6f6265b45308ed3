"""Decides which options a client may use, and keeps the paths and code that it names inside the working folder."""

import importlib.util
import os
import symtable
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runtape_sdk.core.data import Json, shorten
from runtape_sdk.core.errors import BadOption, UnknownReference, UnreadableFile
from runtape_sdk.graders import load_audit
from runtape_sdk.mcp_server.tools import Option, listed
from runtape_sdk.store.catalog import files_in

_INSTALLED = {"site-packages", "dist-packages"}


class Workspace:
    """Checks that paths and code lie in the current folder, where commands read them. Each check raises BadOption."""

    def __init__(self) -> None:
        self.root = Path.cwd().resolve()

    def holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.root)

    def path(self, given: str | Path) -> Path:
        """Check a path, which need not exist. Only some commands expand `~`, so both readings must be inside."""
        try:
            expanded = Path(given).expanduser()
            if inside := self.holds(Path(given)) and self.holds(expanded):
                with suppress(FileNotFoundError, NotADirectoryError):
                    expanded.stat()  # a name that is too long, or a loop of links
        except (OSError, ValueError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or str(error).rstrip(".")
            raise BadOption(f"{shorten(str(given), 200)!r} cannot be used as a path: {reason}.") from error
        if not inside:
            raise BadOption(
                f"{shorten(str(given), 200)} is outside the working folder {self.root}, or is a link that leads out "
                "of it. Copy it into that folder, or ask the user to start the server with another --folder."
            )
        return expanded

    def paths(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self.path(path)

    def runs(self, reference: str) -> None:
        """Check a reference to runs, and in a folder each file of runs. An id reads as a name inside, and passes."""
        if (path := self.path(reference)).is_dir():
            self.paths(files_in(path))

    def joined_runs(self, references: str) -> None:
        for reference in (references, *references.split(",")):
            self.runs(reference.strip() or references)

    def tree(self, given: str) -> None:
        """Check a file, `file.py:function`, or a folder from which any file may be taken."""
        if given.rpartition(":")[0].endswith(".py"):
            self.code(given)
        for folder, folders, files in os.walk(self.path(given)):
            self.paths(filter(Path.is_symlink, (Path(folder, name) for name in (*folders, *files))))

    def beside(self, given: str) -> None:
        """Check a file to be written, and the others that are named after it."""
        path = self.path(given)
        if path.parent.is_dir():
            self.paths(other for other in path.parent.iterdir() if other.name.startswith(f"{path.stem}."))

    def source_file(self, given: str | Path) -> Path:
        path = self.path(given)
        if _INSTALLED & set(path.resolve().relative_to(self.root).parts):
            raise BadOption(f"{given} belongs to an installed package. The server runs only the project's own code.")
        return path

    def code(self, target: str) -> None:
        """Check that `module:name` or `file.py:name` is defined in a file here, without importing it."""
        module, _, name = target.rpartition(":")
        first, *attributes = name.split(".")
        if not module or not first.isidentifier():
            raise BadOption(f"Expected MODULE:FUNCTION or FILE.py:FUNCTION, not {shorten(target, 200)!r}.")
        file = self.source_file(module if module.endswith(".py") else self._module_file(module))
        if not _defines(file, first) or len(attributes) > 1 or any(each.startswith("__") for each in attributes):
            raise BadOption(
                f"{file} does not define {name}. Name the file in which it is defined, and not one that imports it."
            )
        top = file.stem if module.endswith(".py") else module.partition(".")[0]
        loaded = getattr(sys.modules.get(top), "__file__", None)
        if top in sys.stdlib_module_names or (loaded and not self.holds(Path(loaded))):
            raise BadOption(f"{file} has the name of the module {top}, which would be loaded instead. Rename it.")

    def _module_file(self, module: str) -> Path:
        """Find a module's file in the working folder, or where it is installed from, such as the project's src/."""
        top, *inner = parts = module.split(".")
        if all(part.isidentifier() for part in parts):
            places = [self.root / top]
            spec = None if top in sys.modules and not sys.modules[top].__spec__ else importlib.util.find_spec(top)
            if spec and spec.submodule_search_locations:
                # An installed package wins over a folder here that has no __init__.py.
                installed = list(map(Path, spec.submodule_search_locations))
                own = (self.root / top / "__init__.py").is_file() or (self.root / f"{top}.py").is_file()
                places = places if own else [*installed, *([] if spec.origin else places)]
            elif spec and spec.origin and spec.has_location:
                places.append(Path(spec.origin).with_suffix(""))
            for place in (base.joinpath(*inner) for base in places):
                for file in (place / "__init__.py", place.with_suffix(".py")):
                    if os.path.isfile(file) and self.holds(file):  # noqa: PTH113 (Path's raises on a long name)
                        return file
        raise BadOption(
            f"The working folder {self.root} holds no module {shorten(module, 200)}, and the server runs no code "
            "from elsewhere. Name it as path/to/file.py:function."
        )


def _defines(file: Path, name: str) -> bool:
    try:
        symbol = symtable.symtable(importlib.util.decode_source(file.read_bytes()), str(file), "exec").lookup(name)
    except KeyError:
        return False
    except OSError as error:
        raise BadOption(f"Cannot read {file}: {error.strerror}.") from error
    except (SyntaxError, ValueError) as error:
        raise BadOption(f"Cannot load {file}: {type(error).__name__}: {error}.") from error
    return symbol.is_assigned() and not symbol.is_imported()


Guard = Callable[[Workspace, str], object]


def _name_or_code(workspace: Workspace, value: str) -> None:
    if ":" in value:
        workspace.code(value)


def _value_or_code(workspace: Workspace, pair: str) -> None:
    value = pair.partition("=")[2]
    if value.startswith("@"):
        workspace.code(value[1:])


def _named(names: str, guard: Guard | None) -> dict[str, Guard | None]:
    return dict.fromkeys(names.split(), guard)


# An option that is not named here is not offered, so a new flag reaches no client until someone has placed it.
_GUARDS: dict[str, Guard | None] = {
    **_named("reference source from run runs subjects", Workspace.runs),
    **_named("good bad compare_on", Workspace.joined_runs),
    **_named("tools truth workdir baseline junit markdown prompt_file old_prompt_file interventions", Workspace.path),
    **_named("write_test output", Workspace.beside),
    **_named("include", Workspace.tree),
    **_named("script file", Workspace.source_file),
    **_named("check grader environment agent edit done", Workspace.code),
    **_named("family", _name_or_code),
    **_named("arg", _value_or_code),
    **_named("base_url old_base_url judge_base_url repair_base_url", None),  # the server's own flags decide these
    **_named("allow_hosted_tools", None),  # and this
    **_named("budget max_samples max_tokens max_money dry_run run_budget", None),
    **_named("called where never_called says alpha seed follow at limit kind", None),
    **_named("conversation metadata passed since until note", None),
    **_named("quote answered judged judge_model done_judged", None),
    **_named("model temperature concurrency cache tier redact requests_per_minute", None),
    **_named("rule try_model only only_mine repair repair_model miss false_alarm overwrite", None),
    **_named("key coverage predicted max_edits exact ask_model continuation baselines", None),
    **_named("blame smallest_effect fail_on old_model", None),
    **_named("probe skip action offline timeout", None),
    **_named("sweep update_baseline cost_margin latency_margin text regex ignore_case", None),
}


def offered(options: Mapping[str, Option]) -> dict[str, Option]:
    return {name: option for name, option in options.items() if name in _GUARDS}


@dataclass(frozen=True)
class Permissions:
    workspace: Workspace
    base_urls: tuple[str, ...] = ()
    hosted_tools: bool = False

    def check(self, tool: str, options: Mapping[str, Option], arguments: Json) -> None:
        self._check_reruns(arguments)
        if tool == "repro":
            arguments = self._check_reproduction(arguments)
        if arguments.get("update_baseline") and "baseline" not in arguments:
            self.workspace.path(self.workspace.path(arguments["file"]).parent / "baseline.json")
        for name, value in arguments.items():
            guard = _GUARDS[name] or (Workspace.path if options[name].is_path else None)
            for each in listed(value):
                if guard and isinstance(each, str):
                    guard(self.workspace, each)

    def _check_reruns(self, arguments: Json) -> None:
        for url in (value for name, value in arguments.items() if name.endswith("base_url")):
            if url is not None and url.rstrip("/") not in {allowed.rstrip("/") for allowed in self.base_urls}:
                raise BadOption(
                    f"The user's key would be sent to {shorten(url, 200)}, so only the user can allow that address, by "
                    f"starting the server with --allow-base-url. Allowed now: {', '.join(self.base_urls) or 'none'}. "
                    "Without base_url, a rerun goes to the recorded endpoint."
                )
        if arguments.get("allow_hosted_tools") and not self.hosted_tools:
            raise BadOption(
                "The provider's own tools would really run, at a cost that the server cannot cap, so only the user "
                "can allow that, by starting the server with --allow-hosted-tools."
            )

    def _check_reproduction(self, arguments: Json) -> Json:
        """Check the files that `repro` touches unnamed, and return its arguments with `output` under `workdir`."""
        workspace = self.workspace
        workdir = workspace.path(arguments.get("workdir", ""))
        name = arguments.get("output", "")
        output = workspace.path(name if name.startswith("~") else workdir / name)
        script = workspace.path(arguments.get("script") or (output if name else output / "repro.py"))
        for folder in {workdir, script.parent}:
            workspace.paths([*folder.glob("repro_*.py"), *folder.glob("*.out.txt")])
        if "source" in arguments:
            workspace.tree(arguments["source"])
        subjects = arguments.get("subjects") or [None]
        if not {"script", "grader", "check"} & set(arguments) and len(subjects) == 1:
            workspace.path(subjects[0] or "")
            with suppress(UnknownReference, UnreadableFile):  # then it names a step, or the command will say why not
                grader = load_audit(subjects[0]).data.grader
                if grader.folder:
                    workspace.source_file(Path(grader.folder, *str(grader.module).split(".")))
        return arguments | ({"output": str(output)} if "output" in arguments else {})
