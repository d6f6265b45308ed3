"""The installed packages that an import leads to, each at its exact version."""

import json
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

SDK = "runtape-sdk"


def owner(file: Path) -> metadata.Distribution | None:
    """The package that installed this file. A project that is installed as editable owns none of its source."""
    for folder in file.parents:
        if next(folder.glob("*.dist-info"), None):
            name = file.relative_to(folder).as_posix()
            for package in metadata.distributions(path=[str(folder)]):
                if f"\n{name}," in f"\n{package.read_text('RECORD') or ''}":
                    return package
    # A system's own installer may leave no list of files.
    for folder, inner in zip(file.parents, (file, *file.parents), strict=False):
        if folder.name in ("site-packages", "dist-packages"):
            names = metadata.packages_distributions().get(inner.name.partition(".")[0], [])
            return installed(names[0]) if names else None
    return None


def installed(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None)


def origin(package: metadata.Distribution) -> dict[str, Any]:
    """Empty for a package that came from an index."""
    found: dict[str, Any] = json.loads(package.read_text("direct_url.json") or "{}")
    return found


def with_requirements(packages: Iterable[metadata.Distribution]) -> dict[str, metadata.Distribution]:
    """The packages and all that they require here, by name. The SDK is never among them."""
    found: dict[str, metadata.Distribution] = {}
    waiting, seen = [(package, "") for package in packages], set()
    while waiting:
        package, extra = waiting.pop()
        name = canonicalize_name(package.name)
        if name == SDK or (name, extra) in seen:
            continue
        seen.add((name, extra))
        found[name] = package
        for text in package.requires or ():
            try:
                required = Requirement(text)
            except InvalidRequirement:
                continue
            applies = not required.marker or required.marker.evaluate({"extra": extra})
            if applies and (needed := installed(required.name)):
                waiting += [(needed, each) for each in ("", *required.extras)]
    return dict(sorted(found.items()))
