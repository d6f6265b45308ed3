"""Describes a grader or check for another process, and finds the files to carry and the packages to pin for it.

A Bundle reads the source and imports nothing.
"""

import ast
import importlib.util
import json
import sys
import tokenize
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from runtape_sdk import core
from runtape_sdk.core.checks import Check
from runtape_sdk.core.data import Frozen, Json
from runtape_sdk.core.errors import BadOption, UnreadableFile
from runtape_sdk.core.importing import import_named, locate
from runtape_sdk.features.repro.slicing import needed_source

Kind = Literal["grader", "check"]
ScorerLike = str | Callable[[Any], Any]
"""A function, or its name as `module:function` or `file.py:function`."""
_SDK_FILES = ("checks.py", "matching.py", "errors.py", "scoring.py", "stated.py", "structured.py")
_DATA_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt", ".yaml", ".yml", ".toml", ".md")
_LARGEST_DATA = 2_000_000
SDK = "runtape-sdk"


class Scorer(Frozen):
    """A grader or check, as data. With neither a module nor a recipe, it exists only in the process that made it."""

    kind: Kind
    name: str
    module: str | None = None
    attribute: str | None = None
    folder: str | None = None
    """The folder from which the module is imported."""
    recipe: Json | None = None
    """A built-in check's `recipe`, with the `schemas` that building it again needs."""


def find_scorer(kind: Kind, given: ScorerLike, schemas: Json | None = None) -> tuple[Scorer, Callable[[Any], Any]]:
    """The description of a grader or check, and the function itself. `schemas` are those of the step's tools."""
    found, function = import_named(given, portable=True) if isinstance(given, str) else (None, given)
    if not callable(function):
        raise BadOption(f"A {kind} is a function, or its name as MODULE:FUNCTION. {given!r} is neither.")
    own = given
    if isinstance(given, Check) and not getattr(given.test, "__module__", "").startswith("runtape_sdk."):
        own = given.test
    elif isinstance(given, Check) and given.recipe:
        with suppress(TypeError):  # an argument that JSON cannot hold
            recipe = json.loads(json.dumps(given.recipe | {"schemas": schemas or {}}))
            return Scorer(kind=kind, name=given.description, recipe=recipe), given
    if found := found or locate(own, any_name=True):
        module, attribute, folder = found
        return Scorer(kind=kind, name=str(found), module=module, attribute=attribute, folder=str(folder)), function
    return Scorer(kind=kind, name=getattr(own, "__name__", None) or str(own)), function


# Scoring and the built-in checks are plain Python, so each script carries them as they are.

Names = frozenset[str] | None
"""What is taken from a module. None stands for all of it."""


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
    """The path or repository that a package was installed from. Empty for one from an index."""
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


class Bundle:
    """The files that a script carries, and the packages that it pins."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.files: dict[str, str] = {}
        self.entry: str | None = None
        """The carried file that defines the grader. None when an installed package does."""
        self.notes: list[str] = []
        self._grader_module: str | None = None
        self._folders = [str(folder) for folder in folders]
        self._packages: list[metadata.Distribution] = []
        self._wanted: dict[str, Names] = {}

    @classmethod
    def of(cls, scorer: Scorer, include: Sequence[Path] = ()) -> "Bundle":
        bundle = cls([Path(scorer.folder)] if scorer.folder else [])
        bundle._grader_module = scorer.module
        for path in (Path(core.__file__).with_name(name) for name in _SDK_FILES):
            bundle.files[f"runtape_sdk/core/{path.name}"] = _source(path)
        if scorer.recipe:
            pass  # a built-in check needs nothing more
        elif not scorer.module and ":" in scorer.name:
            raise BadOption(
                f"This audit is not from your store, so it cannot choose the code to run. It names {scorer.name}. "
                "Say which grader you mean with --grader."
            )
        elif not (scorer.module and scorer.attribute):
            raise BadOption(
                f"A script cannot carry the {scorer.kind} {scorer.name}, since no file defines it by name. "
                "Define it at the top level of a .py file, and pass that."
            )
        elif not bundle._add_module(scorer.module, frozenset(scorer.attribute.split(".")[:1])):
            raise BadOption(f"Cannot find {scorer.module} from {scorer.folder}. Say where it is now with --grader.")
        for path in include:
            bundle._include(path, Path(scorer.folder or "."))
        return bundle

    @property
    def packages(self) -> dict[str, metadata.Distribution]:
        return with_requirements(self._packages)

    def pins(self) -> list[str]:
        packages = self.packages
        if unlisted := [name for name, package in packages.items() if origin(package)]:
            self.notes.append(f"Not installed from an index, so a reader needs your copy of: {', '.join(unlisted)}.")
        return [f"{name}=={package.version}" for name, package in packages.items()]

    def add_imports_of(self, file: Path) -> None:
        for name, only, _ in _imports(_parsed(_source(file), file), ""):
            self._add_module(name, only)

    def _add_module(self, name: str, only: Names) -> bool:
        """Adds a module and the packages above it. False if there is no such module."""
        parts = name.split(".")
        if parts[0] in ("runtape_sdk", "runtape_integrations"):
            return True
        spec: ModuleSpec | None = None
        for depth in range(1, len(parts) + 1):
            if depth > 1:
                within = list(spec.submodule_search_locations or ()) if spec else []
                spec = PathFinder.find_spec(parts[depth - 1], within)
            elif parts[0] in sys.stdlib_module_names and name != self._grader_module:
                return True
            else:
                spec = self._find(parts[0])
            if spec is None:
                return False
            if not spec.has_location:  # a namespace package
                continue
            module, file = ".".join(parts[:depth]), Path(str(spec.origin))
            if package := owner(file):
                self._packages.append(package)
                return True
            if module == name or (file.name == "__init__.py" and module != self._grader_module):
                self._carry(module, file, only if module == name else None)
        return True

    def _find(self, name: str) -> ModuleSpec | None:
        near = PathFinder.find_spec(name, self._folders)
        if near and near.has_location:
            return near
        try:
            far = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            far = None
        return far if far and (far.has_location or not near) else near

    def _is_own(self, module: str) -> bool:
        top = module.partition(".")[0]
        spec = None if top in sys.stdlib_module_names or top.startswith("runtape_") else self._find(top)
        return bool(spec and spec.has_location and not owner(Path(str(spec.origin))))

    def _carry(self, module: str, file: Path, only: Names) -> None:
        is_package = file.name == "__init__.py"
        place = module.replace(".", "/") + ("/__init__.py" if is_package else ".py")
        self.entry = place if module == self._grader_module else self.entry
        before = self._wanted.get(module, frozenset())
        wanted = self._wanted[module] = None if before is None or only is None else before | only
        if wanted == before:
            return
        if file.suffix != ".py":
            raise BadOption(f"A script cannot carry {file}, which is compiled. Install it as a package.")
        source = _source(file)
        _parsed(source, file)
        # Helpers stay whole, since a patched grader may want more of them. A module that uses the SDK is an agent.
        if wanted and (module == self._grader_module or "runtape_sdk" in source):
            source = needed_source(source, wanted, self._is_own)
        self.files[place] = source
        tree = _parsed(source, file)
        for name, taken, required in _imports(tree, module if is_package else module.rpartition(".")[0]):
            if not self._add_module(name, taken) and required:
                self.notes.append(f"{place} imports {name}, which is not installed here, so it is not pinned.")
        self._add_data(tree, file.parent, file.parents[place.count("/")])

    def _add_data(self, tree: ast.AST, beside: Path, root: Path) -> None:
        """Files that the source names, such as a table of right answers."""
        texts = {n.value for n in ast.walk(tree) if isinstance(n, ast.Constant) and isinstance(n.value, str)}
        names = sorted(
            text for text in texts if 0 < len(text) < 100 and text.isprintable() and len(text.encode()) < 200
        )
        names = [name for name in names if not any(part[0] in "./" for part in Path(name).parts)]
        for base in dict.fromkeys((beside, root, Path.cwd())):
            folders = [base, *(base / name for name in names if (base / name).is_dir())]
            for file in (folder / name for folder in folders for name in names if name.endswith(_DATA_SUFFIXES)):
                if not file.is_file():
                    continue
                if file.stat().st_size > _LARGEST_DATA:
                    self.notes.append(f"{file.name} is large, and is left out. To carry it, use --include.")
                else:
                    self._include(file, root)

    def _include(self, path: Path, root: Path) -> None:
        path = path.absolute()
        if not path.exists():
            raise UnreadableFile(f"There is no file or folder named {path}.")
        bases = [base for base in (root.absolute(), Path.cwd()) if path.is_relative_to(base)]
        if not bases or ".." in path.relative_to(bases[0]).parts:
            raise BadOption(f"{path} is outside the grader's folder and this one, so it has no place in the script.")
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file() and "__pycache__" not in file.parts:
                text = file.read_bytes().decode(errors="surrogateescape")
                self.files.setdefault(file.relative_to(bases[0]).as_posix(), text)


def _source(file: Path) -> str:
    """A module's source, for saving as UTF-8: a line that names another encoding is made a plain comment."""
    try:
        with tokenize.open(file) as opened:
            text = opened.read()
            return text if opened.encoding.startswith("utf-8") else text.replace("coding", "was saved as", 1)
    except (OSError, SyntaxError, UnicodeDecodeError) as error:
        raise UnreadableFile(f"Cannot read {file}: {error}.") from error


def _parsed(source: str, file: Path) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise UnreadableFile(f"{file} is not valid Python: {error}.") from error


def _imports(node: ast.AST, package: str, required: bool = True) -> Iterator[tuple[str, Names, bool]]:
    """Each name that may be a module, what is taken from it, and whether the code fails without it."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, None, required) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and (package or not node.level):
        above = package.split(".")[: len(package.split(".")) - node.level + 1] if node.level else []
        if base := ".".join([*above, *filter(None, [node.module])]):
            yield base, frozenset(alias.name for alias in node.names), required
            yield from ((f"{base}.{alias.name}", None, False) for alias in node.names)
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
        names = [str(argument.value) for argument in node.args[:1] if isinstance(argument, ast.Constant)]
        yield from ((name, None, False) for name in names if name[:1].isalpha())
    for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if isinstance(node, ast.If) and for_types else ast.iter_child_nodes(node):
        yield from _imports(child, package, required and not isinstance(node, ast.Try))
