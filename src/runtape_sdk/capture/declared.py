"""What `runtape.tool` has been told of a tool."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store import names


@dataclass(frozen=True)
class Declared:
    function: Callable[..., Any] | None = None
    mutates: bool | None = None
    idempotent: bool = False

    @cached_property
    def attributes(self) -> Json:
        described = {names.MUTATES: self.mutates, names.IDEMPOTENT: self.idempotent or None}
        return {key: value for key, value in described.items() if value is not None}

    @cached_property
    def defaults(self) -> Json:
        with suppress(TypeError, ValueError):
            parameters = inspect.signature(self.function).parameters.values() if self.function else ()
            return {p.name: p.default for p in parameters if p.default is not p.empty}
        return {}


UNDECLARED = Declared()
"""A framework's tool, of which nothing is known."""
