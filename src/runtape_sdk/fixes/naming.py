"""Names by which a generated test can import the user's functions."""

import sys
import sysconfig
from pathlib import Path
from typing import Any, NamedTuple

from runtape_sdk.core.importing import import_object


class Importable(NamedTuple):
    name: str
    """As `module:function`."""
    folder: Path | None
    """What must be on the import path, unless the module is installed."""


def importable(target: Any) -> Importable | None:
    """For a function or its name. None for a lambda, a nested function, a bound method or a notebook's function."""
    if isinstance(target, str):
        import_object(target)
        module_name, _, name = target.rpartition(":")
        module_name = Path(module_name).stem if module_name.endswith(".py") else module_name
    else:
        module_name, name = getattr(target, "__module__", None) or "", getattr(target, "__qualname__", "")
        found: Any = sys.modules.get(module_name)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is not target:
            return None
    module = sys.modules[module_name]
    file = getattr(module, "__file__", None)
    if file is None or not Path(file).is_file():
        return None
    path = Path(file).resolve()
    if module_name == "__main__":
        module_name = module.__spec__.name if module.__spec__ else path.stem
    folder = path.parents[min(module_name.count(".") + (path.stem == "__init__"), len(path.parents) - 1)]
    installed = any(folder == Path(sysconfig.get_path(place)).resolve() for place in ("purelib", "platlib", "stdlib"))
    return Importable(f"{module_name}:{name}", None if installed else folder)
