"""Imports the objects that a user names, and finds the name by which another process can import an object."""

import functools
import importlib
import inspect
import sys
from contextvars import ContextVar
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from runtape_sdk.core.errors import BadOption

_IMPORTING: ContextVar[str | None] = ContextVar("runtape_importing", default=None)


class Location(NamedTuple):
    """Where an object is defined. `folder` is the one from which its module is imported."""

    module: str
    attribute: str
    folder: Path

    def __str__(self) -> str:
        return f"{self.module}:{self.attribute}"


def import_object(target: str) -> Any:
    """The object that the user names as `module:name` or `file.py:name`."""
    return import_named(target)[1]


def import_named(target: str, *, portable: bool = False) -> tuple[Location, Any]:
    """Import what `target` names, and say where it was looked for.

    `portable` loads it as a copy of its files would load elsewhere: a file in a package as that package's module,
    and from its own folder even if another module of that name is loaded, as when it is a patched copy.
    """
    given, _, attribute = target.rpartition(":")
    if not given or not attribute:
        raise BadOption(f"Expected MODULE:FUNCTION, such as shop.support:agent or support.py:agent, not {target!r}.")
    module, folder, file, advice = given, Path.cwd(), None, ""
    if given.endswith(".py"):
        file = Path(given).expanduser().absolute()
        if not file.is_file():
            raise BadOption(f"Cannot load {target}: there is no file named {given}.")
        if "." in file.stem:
            raise BadOption(f"Cannot load {target}: Python cannot import a file with a second dot in its name.")
        module, folder = file.stem, file.parent
        while (folder / "__init__.py").is_file():
            module, folder = f"{folder.name}.{module}", folder.parent
        if not portable and folder != file.parent:
            advice = f". Name a file in a package as a module: {module}:{attribute}"
            module, folder = file.stem, file.parent
    if portable:
        _forget_namesake(module.partition(".")[0], folder)
    if portable or str(folder) not in sys.path:
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    token = _IMPORTING.set(None if portable else given)
    try:
        loaded = importlib.import_module(module)
        if file and not file.samefile(getattr(loaded, "__file__", None) or folder):
            raise _NotThatModule(f"the name {module} is taken by {loaded!r}. Rename the file.")
        found = functools.reduce(getattr, attribute.split("."), loaded)
    except Exception as error:
        if not file and isinstance(error, ModuleNotFoundError) and error.name == module.partition(".")[0]:
            advice = ". Work in the folder that holds it, or put that folder on PYTHONPATH, as with PYTHONPATH=src."
        problem = error if isinstance(error, _RunsOnImport | _NotThatModule) else f"{type(error).__name__}: {error}"
        raise BadOption(f"Cannot load {target}: {problem}{advice if isinstance(error, ImportError) else ''}") from error
    finally:
        _IMPORTING.reset(token)
    return Location(module, attribute, folder), found


def _forget_namesake(top: str, folder: Path) -> None:
    importlib.invalidate_caches()
    here, loaded = PathFinder.find_spec(top, [str(folder)]), getattr(sys.modules.get(top), "__file__", None)
    if here and here.origin and loaded and Path(loaded).resolve() != Path(here.origin).resolve():
        for name in [name for name in sys.modules if name.partition(".")[0] == top]:
            del sys.modules[name]


def locate(target: object, *, any_name: bool = False) -> Location | None:
    """Where a file defines a function, or what a `module:name` leads to. None for one from a notebook's cell.

    A lambda, a nested function or a bound method has no name of its own. With `any_name`, a variable of a loaded
    module that holds it will do.
    """
    if isinstance(target, str):
        named = import_named(target)[0]
        return _within(sys.modules[named.module], named.attribute)
    own, name = sys.modules.get(getattr(target, "__module__", None) or ""), getattr(target, "__qualname__", "")
    if functools.reduce(lambda holder, part: getattr(holder, part, None), name.split("."), own) is target:
        return _within(own, name)
    if not any_name:
        return None
    if inspect.ismethod(target) and (owner := locate(target.__self__, any_name=True)):
        return owner._replace(attribute=f"{owner.attribute}.{target.__name__}")
    for module in (own, *reversed(list(sys.modules.values()))):
        for name, value in dict(getattr(module, "__dict__", {})).items():
            if value is target and (found := _within(module, name)):
                return found
    return None


def _within(module: Any, attribute: str) -> Location | None:
    file = vars(module).get("__file__")
    if not (isinstance(file, str) and Path(file).is_file() and (stem := inspect.getmodulename(file))):
        return None
    folder = Path(file).absolute().parent
    place = folder if stem == "__init__" else folder / stem
    parts = (module.__spec__.name if module.__spec__ else stem).split(".")
    parts = parts if list(place.parts[-len(parts) :]) == parts else [place.name]
    return Location(".".join(parts), attribute, place.parents[len(parts) - 1])


class _NotThatModule(BadOption):
    pass


class _RunsOnImport(BadOption):
    pass


def refuse_run_on_import(name: str) -> None:
    """Refuse to start a run while a named agent is imported: each replay that loads it would run real tools."""
    if module := _IMPORTING.get():
        raise _RunsOnImport(
            f"importing {module} starts the run {name!r}, whose tools would really run. "
            'Put that call under `if __name__ == "__main__":`.'
        )
