"""Objects that the user names."""

import importlib
import sys
from pathlib import Path
from typing import Any

from runtape_sdk.core.errors import BadOption


def import_object(target: str) -> Any:
    """The object that the user names as `module:name` or `file.py:name`."""
    module, _, name = target.rpartition(":")
    if not module or not name:
        raise BadOption(f"Expected MODULE:FUNCTION, not {target!r}.")
    folder = Path(module).parent if module.endswith(".py") else Path()
    if str(folder.absolute()) not in sys.path:
        sys.path.insert(0, str(folder.absolute()))
    try:
        found: Any = importlib.import_module(Path(module).stem if module.endswith(".py") else module)
        for part in name.split("."):
            found = getattr(found, part)
    except Exception as error:
        raise BadOption(f"Cannot load {target}: {type(error).__name__}: {error}") from error
    return found
