"""The types that all integrations use, and conversions of what goes into and comes out of a library's tools."""

import json
from collections.abc import Callable
from typing import Any

import wrapt

from runtape_sdk._bundled import plain

Json = dict[str, Any]
Arguments = tuple[Any, ...]
Wrapper = Callable[[Any, Any, Arguments, Json], Any]


class Swapped(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """An object with one attribute changed. The object itself may be in use by other runs."""

    def __init__(self, wrapped: Any, name: str, value: Any) -> None:
        super().__init__(wrapped)
        self._self_swap = {name: value}

    def __getattr__(self, name: str) -> Any:
        return self._self_swap[name] if name in self._self_swap else getattr(self.__wrapped__, name)


def action_of(call: Any) -> Json:
    """The arguments of a shell, patch or computer call."""
    fields = plain(call.model_dump(exclude_unset=True) if hasattr(call, "model_dump") else call)
    action = fields.get("action") or fields.get("operation")
    return (
        action if isinstance(action, dict) else {key: fields[key] for key in ("actions", "operations") if key in fields}
    )


def as_content(result: Any) -> Any:
    """Text or content blocks. Any other value, as a user's stub may be, becomes JSON text."""
    is_blocks = isinstance(result, list | tuple) and all(isinstance(item, dict) and "type" in item for item in result)
    return result if result is None or is_blocks else as_text(result)


def as_text(result: Any) -> str:
    """Text as it is, and any other value as JSON."""
    return result if isinstance(result, str) else json.dumps(plain(result), ensure_ascii=False)
