"""Describes a value's types, which `plain` loses, so that it can be built again (core/rebuilding.py).

A shape is None for plain JSON, and otherwise an object whose `is` names the kind. One with an `id` is of a value
that a later shape of the kind `link` stands for.

The types that come back are pydantic models, dataclasses, named tuples, enums, dates and times, Decimal, UUID, paths,
bytes, the built-in collections, and the NumPy and pandas values of core/arrays.py.
"""

import datetime
import enum
import math
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from pathlib import Path, PurePath
from types import MappingProxyType
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel

from runtape_sdk.core.data import Json
from runtape_sdk.core.values import JSON_SCALARS, Walk, class_of

Shape = Json | None

_SCALARS = {datetime.date: "date", datetime.time: "time", Decimal: "decimal", UUID: "uuid", Path: "path"}
_SEQUENCES = {list: "list", tuple: "tuple", deque: "deque", set: "set", frozenset: "frozenset"}
_MAPPINGS: dict[type, str] = {
    Counter: "counter",
    OrderedDict: "ordered",
    defaultdict: "defaultdict",
    MappingProxyType: "proxy",
}
FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def typed(value: Any) -> tuple[Any, Shape]:
    """A value as `plain` gives it, and its shape."""
    if type(value) in JSON_SCALARS:
        return value, None
    walk = Walk()
    stored = walk.plain(value)
    return stored, _shape(value, stored, walk)


def shape_of(value: Any) -> Shape:
    return typed(value)[1]


def list_shape(shapes: list[Shape]) -> Shape:
    return {"is": "list", **_packed(shapes)} if any(shapes) else None


def describe_error(error: BaseException) -> Json:
    """An exception as data: its classes, most specific first, and its arguments and attributes with their shapes."""
    state = dict(vars(error))
    for kind in type(error).__mro__[:-2]:  # OSError's errno and the like are not in the instance's dictionary
        slots = (name for name, member in vars(kind).items() if type(member).__name__ == "member_descriptor")
        state |= {name: value for name in slots if (value := getattr(error, name, None)) is not None}
    if isinstance(error, AttributeError):
        state.pop("obj", None)  # any object at all, and no part of the message
    held, shape = typed({"args": list(error.args), "state": state})
    classes = [class_name(kind) for kind in type(error).__mro__ if issubclass(kind, BaseException)]
    described = {"classes": classes, "held": held, "shape": shape}
    if isinstance(error, BaseExceptionGroup):
        described["group"] = [describe_error(inner) for inner in error.exceptions]
    return described


def _shape(value: Any, stored: Any, walk: Walk) -> Shape:
    """The shape of a value that the walk has turned into `stored`."""
    kind = type(value)
    if kind in JSON_SCALARS:
        return None
    if found := walk.simpler.get(id(value)):
        return found.shape | {"value": _shape(found.value, stored, walk)}
    if issubclass(kind, enum.Enum):
        return {"is": "enum", "class": class_name(kind), "value": _shape(value.value, stored, walk)}
    if id(stored) in walk.links:
        return {"is": "link", "to": walk.linked[id(value)], "class": class_name(kind)}
    if id(stored) not in walk.members:
        return _scalar(value, kind)
    shape = _container(value, kind, stored, walk)
    if id(value) in walk.linked:
        return shape | {"id": walk.linked[id(value)]}
    return None if len(shape) == 1 and shape["is"] in ("list", "dict") else shape


def _scalar(value: Any, kind: type) -> Shape:
    if issubclass(kind, float):
        return None if math.isfinite(value) else {"is": "float"}
    if issubclass(kind, str | int):
        return None
    if issubclass(kind, datetime.datetime):
        zone = getattr(value.tzinfo, "key", None)
        return {"is": "datetime", "zone": zone} if isinstance(zone, str) else {"is": "datetime"}
    if issubclass(kind, datetime.timedelta):
        return {"is": "timedelta", "microseconds": value // datetime.timedelta(microseconds=1)}
    if issubclass(kind, bytes | bytearray):
        name = "bytearray" if issubclass(kind, bytearray) else "bytes"
        try:
            value.decode()
        except UnicodeDecodeError:
            return {"is": name, "base64": True}
        return {"is": name}
    for base, name in _SCALARS.items():
        if issubclass(kind, base):
            return {"is": name}
    if issubclass(kind, PurePath):
        return {"is": "purepath", "windows": "Windows" in kind.__name__}
    if issubclass(kind, AnyUrl):
        return {"is": "url", "class": class_name(kind), "text": str(value)}
    return {"is": "unrecorded", "class": class_name(class_of(value))}


def _container(value: Any, kind: type, stored: Any, walk: Walk) -> Json:
    parts = _parts(stored, walk)
    if isinstance(stored, list):
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return {"is": "namedtuple", "class": class_name(kind), **parts}
        return {"is": next(name for base, name in _SEQUENCES.items() if issubclass(kind, base)), **parts}
    if issubclass(kind, dict | MappingProxyType):
        if (keys := walk.keys.get(id(stored))) is not None:
            of_keys = _parts(keys, walk)
            parts |= {"keys": keys, "keys_shape": {"is": "list", **of_keys} if of_keys else None}
        if issubclass(kind, defaultdict):
            parts["factory"] = next((name for name, made in FACTORIES.items() if value.default_factory is made), None)
        return {"is": _MAPPINGS.get(kind, "dict"), **parts}
    if issubclass(kind, BaseModel):
        unset = [i for i, name in enumerate(stored) if name not in value.model_fields_set]
        return {"is": "model", "class": class_name(kind), "unset": unset, **parts}
    return {"is": "dataclass", "class": class_name(kind), **parts}


def _parts(stored: Any, walk: Walk) -> Json:
    members = walk.members[id(stored)]
    if JSON_SCALARS.issuperset(map(type, members)):  # this runs for every tool call, and most rows are flat
        return {}
    pairs = zip(members, stored.values() if isinstance(stored, dict) else stored, strict=True)
    return _packed([_shape(member, part, walk) for member, part in pairs])


def _packed(shapes: list[Shape]) -> Json:
    """Store shapes by position, since redaction may change a key. A thousand rows of one type take one shape."""
    if not any(shapes):
        return {}
    return {"each": shapes[0]} if shapes.count(shapes[0]) == len(shapes) else {"parts": shapes}
