"""Objects that the user names."""

import importlib
import sys
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from runtape_sdk.core.errors import BadOption

_IMPORTING: ContextVar[str | None] = ContextVar("runtape_importing", default=None)


def import_object(target: str) -> Any:
    """The object that the user names as `module:name` or `file.py:name`."""
    module, _, name = target.rpartition(":")
    if not module or not name:
        raise BadOption(f"Expected MODULE:FUNCTION, such as shop.support:agent or support.py:agent, not {target!r}.")
    folder = Path(module).parent if module.endswith(".py") else Path()
    if str(folder.absolute()) not in sys.path:
        sys.path.insert(0, str(folder.absolute()))
    token = _IMPORTING.set(module)
    try:
        found: Any = importlib.import_module(Path(module).stem if module.endswith(".py") else module)
        for part in name.split("."):
            found = getattr(found, part)
    except Exception as error:
        problem = error if isinstance(error, _RunsOnImport) else f"{type(error).__name__}: {error}"
        if (
            isinstance(error, ImportError)
            and folder.parts
            and not folder.is_absolute()
            and (folder / "__init__.py").exists()
        ):
            dotted = ".".join(Path(module).with_suffix("").parts)
            problem = f"{problem}. Name a file in a package as a module: {dotted}:{name}"
        raise BadOption(f"Cannot load {target}: {problem}") from error
    finally:
        _IMPORTING.reset(token)
    return found


class _RunsOnImport(BadOption):
    pass


def refuse_run_on_import(name: str) -> None:
    """A script that calls its agent at the top level would run real tools each time that a replay loads it."""
    if module := _IMPORTING.get():
        raise _RunsOnImport(
            f"importing {module} starts the run {name!r}, whose tools would really run. "
            'Put that call under `if __name__ == "__main__":`.'
        )
