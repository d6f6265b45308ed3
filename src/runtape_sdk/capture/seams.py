"""Patches on other libraries: applied when the library is imported, and able to be undone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import wrapt

from runtape_sdk.capture.shield import warn_once

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
"""In wrapt's form: the wrapped function, the instance, the positional arguments and the keywords."""


@dataclass(eq=False)
class Seam:
    module: str
    attribute: str
    """Such as `Class.method`."""
    wrapper: Wrapper
    captures: str
    """What goes unrecorded if the seam is missing, such as "calls on the openai client"."""
    missing: bool = field(default=False, init=False)
    _wanted: bool = field(default=False, init=False)
    _handle: Any = field(default=None, init=False)

    def apply(self) -> None:
        self._wanted = True
        wrapt.register_post_import_hook(self._patch, self.module)

    def undo(self) -> None:
        self._wanted = False  # an import hook cannot be taken back
        if self._handle is not None:
            wrapt.unwrap_object(self.module, self.attribute, self._handle)
            self._handle = None

    def _patch(self, module: ModuleType) -> None:
        if not self._wanted or self._handle is not None:
            return
        try:
            self._handle = wrapt.wrap_function_wrapper(module, self.attribute, self.wrapper)
        except Exception:  # whatever is raised here would break the user's import
            self.missing = True
            library = self.module.partition(".")[0]
            warn_once(self, f"this version of {library} has no {self.attribute}, so {self.captures} are not recorded.")
