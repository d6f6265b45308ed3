"""Finds out, for `doctor`, which calls would be recorded in this environment and which would not."""

import importlib.util
import os
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Literal

from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import computed_field

from runtape_sdk.capture.exporting import collector_setting
from runtape_sdk.capture.integrations import Integration
from runtape_sdk.capture.seams import Seam
from runtape_sdk.core.data import Frozen
from runtape_sdk.core.switches import switch
from runtape_sdk.core.version import __version__
from runtape_sdk.store.folder import store_root, url_problem
from runtape_sdk.wire.formats import GROUP

_NO_TOOL_SEAM = "its tool calls are not recorded, so put @runtape.tool on each tool"
_OWN_TRANSPORT = "its model calls are not recorded"
_UNSEEN = "its requests are not seen, so a replay cannot stop them"
# By distribution: the module whose seams would cover it, and what is lacking until there are any.
_OTHERS = {
    "ag2": ("autogen", _NO_TOOL_SEAM),
    "agent-framework-core": ("agent_framework", _NO_TOOL_SEAM),
    "agno": ("agno", _NO_TOOL_SEAM),
    "autogen-core": ("autogen_core", _NO_TOOL_SEAM),
    "haystack-ai": ("haystack", _NO_TOOL_SEAM),
    "semantic-kernel": ("semantic_kernel", _NO_TOOL_SEAM),
    "cohere": ("cohere", _OWN_TRANSPORT),
    "dashscope": ("dashscope", _OWN_TRANSPORT),
    "replicate": ("replicate", _OWN_TRANSPORT),
    "llama-cpp-python": ("llama_cpp", "a model in this process is not recorded, and runs again in a replay"),
    "claude-agent-sdk": ("claude_agent_sdk", "it works in another process, so nothing is recorded and resume refuses"),
    "google-generativeai": ("google.generativeai", f"over gRPC, {_UNSEEN}"),
    "google-cloud-aiplatform": ("vertexai", f"over gRPC, {_UNSEEN}"),
    "xai-sdk": ("xai_sdk", f"over gRPC, {_UNSEEN}"),
    "curl-cffi": ("curl_cffi", _UNSEEN),
    "pycurl": ("pycurl", _UNSEEN),
}


class Capture(Frozen):
    """One kind of call, such as "calls on the openai client"."""

    what: str
    integration: str
    library: str
    version: str | None
    status: Literal["captured", "not_captured", "not_installed", "not_covered"]
    missing_seams: tuple[str, ...] = ()
    extra: str | None = None
    """The extra of runtape-sdk that installs the library."""


class Health(Frozen):
    version: str
    store: Path
    captures: tuple[Capture, ...]
    problems: tuple[str, ...]
    """Each says what is wrong and what to do."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not self.problems


def check_health() -> Health:
    """Imports each installed library to look for its seams. Nothing is patched, sent or written."""
    captures: list[Capture] = []
    problems = _store_problems()
    distributions = dict(metadata.packages_distributions())
    hooked: list[str] = []
    for entry in metadata.entry_points(group=GROUP):
        try:
            captures += _captures(integration := entry.load(), distributions)
            hooked += [f"{seam.module}." for seam in integration.seams]
        except Exception as error:
            problems.append(f"The integration {entry.name} could not be loaded: {type(error).__name__}: {error}")
    # The vendors' integrations share the seams of httpx with the HTTP layer.
    captures = [*{(each.library, each.what): each for each in captures}.values(), *_not_covered(hooked)]
    problems += [
        f"{capture.library} {capture.version or ''} has no {', '.join(capture.missing_seams)}. So {capture.what} are "
        f"not recorded, and resume refuses to run. Upgrade runtape-sdk, or change the version of {capture.library}."
        for capture in captures
        if capture.status == "not_captured"
    ]
    return Health(version=__version__, store=store_root(), captures=tuple(captures), problems=tuple(problems))


def _captures(integration: Integration, distributions: dict[str, list[str]]) -> list[Capture]:
    groups: dict[tuple[str, str], list[Seam]] = {}
    for seam in integration.seams:
        groups.setdefault((seam.library, seam.captures), []).append(seam)
    captures, extras = [], metadata.metadata("runtape-sdk").get_all("Provides-Extra", [])
    for (library, what), seams in groups.items():
        # A folder of the user's own may share a library's name, as `agents` often does.
        owners = distributions.get(library.partition(".")[0], [])
        if "." in library:
            owners = [owner for owner in owners if owner == canonicalize_name(library)]
        name = library if library in owners else next(iter(owners), None)
        installed = name is not None and importlib.util.find_spec(library) is not None
        version = metadata.version(name) if name else None
        if version and all(seam.since and Version(version) < Version(seam.since) for seam in seams):
            continue
        missing = tuple(f"{s.module}.{s.attribute}" for s in seams if not s.exists()) if installed else ()
        captures.append(
            Capture(
                what=what,
                integration=integration.name,
                library=name or library,
                version=version,
                status="not_captured" if missing else "captured" if installed else "not_installed",
                missing_seams=missing,
                extra=next((extra for extra in extras if library.partition("_")[0] == extra), None),
            )
        )
    return captures


def _not_covered(hooked: list[str]) -> list[Capture]:
    """The clients and frameworks that are installed, and that no integration hooks. None of them is imported."""
    found = []
    for name, (module, lacking) in _OTHERS.items():
        if not any(each.startswith(f"{module}.") for each in hooked):
            with suppress(metadata.PackageNotFoundError):
                version = metadata.version(name)
                found.append(Capture(what=lacking, integration="", library=name, version=version, status="not_covered"))
    return found


def _store_problems() -> list[str]:
    problems = [problem] if (problem := url_problem()) else []
    if switch("RUNTAPE_DISABLED", default=False):
        problems.append("RUNTAPE_DISABLED is set, so nothing is recorded. Unset it.")
    store = store_root().absolute()
    nearest = next(path for path in (store, *store.parents) if os.path.exists(path))  # noqa: PTH110 (never raises)
    if not (collector_setting() or (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK))):
        problems.append(f"Runs cannot be saved, because {nearest} is not a writable folder. Set RUNTAPE_DIR.")
    return problems
