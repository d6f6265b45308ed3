"""Describes all that a release promises, as text that is the same on every version of Python."""

import ast
import enum
import functools
import importlib
import inspect
import pkgutil
import textwrap
from types import SimpleNamespace
from typing import Literal, get_args, get_origin

import typer.main
from pydantic import BaseModel

import runtape_sdk
from runtape_sdk import Budget, pytest_plugin
from runtape_sdk.api.base import Result
from runtape_sdk.cli import COMMANDS, build_app
from runtape_sdk.mcp_server.calls import Calls
from runtape_sdk.mcp_server.permissions import Permissions, Workspace

HOW_TO_UPDATE = """\
# What a release promises. A line may be added, or gain an optional argument or a word. Nothing may go or change.
# After adding to it on purpose, give the addition a docstring or a help text, and run:
#     python -m tests.support.surface > tests/data/public_surface.txt"""

# Members and constructor arguments that only the SDK's own modules use. The reference leaves them out.
NOT_PROMISED = {
    "ActiveRun": [
        *("answered", "check_request", "declared", "keep", "may_send", "recall", "refuse_unread", "replays_memory"),
        *("state", "tool", "upcoming"),
    ],
    "Audit": ["cases"],
    "Blamed": ["groups"],
    "Budget": ["after"],
    "Case": [
        *("actions", "acts", "builder", "chooser", "closes", "end", "flows", "reads_matter", "related", "seen"),
        *("start", "suspicions", "writes"),
    ],
    "Check": ["recipe"],
    "Compared": ["fails", "is_finished"],
    "Connector": ["hosts", "hosts_are_shared", "other_key_variables", "platforms", "sign_in"],
    "Diagnosis": ["hidden"],
    "DrivenModel": ["can_stream"],
    "Edit": ["clashes", "key"],
    "Grades": ["repairing"],
    "Integration": ["node", "pauses"],
    "Judging": ["distinct", "split"],
    "LogErrors": ["store"],
    "ModelCall": ["again", "ended", "note_held", "received", "reopen", "retried", "wire"],
    "Seam": ["apply", "exists", "library", "methods", "missing", "plain", "since", "undo"],
    "Step": ["given"],
    "Taped": ["delay", "events", "headers"],
    "WireFormat": [
        *("after_refusal", "continued_once", "description_of", "enum_slots", "exchanges", "fragment_in"),
        *("has_sealed_reasoning", "held_ids", "identity", "laid_out", "layout_of", "read_start", "rebuild"),
        *("recognise", "response_schema_paths", "setting_path", "settings", "started_anew", "stream_settings"),
        *("text_in_place_of", "tool_schemas", "upstream_fields", "usage_in_stream", "with_call_edited", "with_calls"),
        *("with_description", "with_model", "with_start", "with_text", "with_tools_reversed", "with_usage"),
        *("without_exchanges", "without_settings", "write_stream", "writes_cache"),
    ],
}
# Classes that a user is handed, and never makes.
HANDED_OVER = {"ActiveRun", "Case", "Edit", "LiveRun", "ModelCall", "Page", "Replay", "Taped"}
# Every field of a result's data is promised under `data`. These are listed under the handle as well.
LISTED_TWICE = {
    "Fixes": ["best", "candidates"],
    "PatchReport": ["patch", "verdict"],
    "Report": ["causes", "needed", "verdict"],
    "Triage": ["groups", "runs"],
}


def public_modules():
    """The package, and each module directly in it that has an `__all__`."""
    names = [found.name for found in pkgutil.iter_modules(runtape_sdk.__path__) if not found.ispkg]
    modules = [importlib.import_module(f"runtape_sdk.{name}") for name in sorted(names) if not name.startswith("_")]
    return [runtape_sdk, *(module for module in modules if hasattr(module, "__all__"))]


def exported(module):
    return {name: getattr(module, name) for name in sorted(module.__all__)}


def signature(function, without=()):
    """Names, kinds and defaults."""
    given = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls", *without)]
    bare = [p.replace(annotation=p.empty, default=_default(p.default)) for p in given]
    return str(inspect.Signature(bare))


def constructor(cls):
    """The signature of a class that users make, if it has one of its own."""
    kinds = (Result, BaseModel, BaseException, enum.Enum)
    if issubclass(cls, kinds) or cls.__name__ in HANDED_OVER or getattr(cls, "_is_protocol", False):
        return ""
    # The first release promised `recipe` as an argument of Check, though not as an attribute.
    return signature(cls, () if cls is runtape_sdk.Check else NOT_PROMISED.get(cls.__name__, ()))


def members(cls):
    """By name, each public method, and None for each attribute. A model's fields are apart."""
    found = dict.fromkeys(LISTED_TWICE.get(cls.__name__, ()))
    for base in reversed(cls.__mro__):
        if not base.__module__.startswith("runtape_sdk"):
            continue
        found |= dict.fromkeys(_set_by_constructor(base))
        found |= dict.fromkeys(getattr(base, "__dataclass_fields__", ()))
        for name, member in vars(base).items():
            function = member.__func__ if isinstance(member, classmethod | staticmethod) else member
            found[name] = function if inspect.isfunction(function) else None
    protocols = ("__aenter__", "__call__", "__enter__", "__getitem__", "__iter__", "__len__")
    return {
        name: found[name]
        for name in sorted(found)
        if (name in protocols or not name.startswith(("_", "model_config", "model_post_init")))
        and name not in NOT_PROMISED.get(cls.__name__, ())
    }


def commands():
    return dict(sorted(typer.main.get_command(build_app()).commands.items()))


def describe():
    return "\n".join([HOW_TO_UPDATE, *_Python().lines(), *_command_line(), *_pytest_options(), *_mcp_tools(), ""])


class _Python:
    def __init__(self):
        self._names = {}
        for module in public_modules():
            for name, value in exported(module).items():
                if inspect.isclass(value):
                    self._names.setdefault(value, name)
        self._nameless = []

    def lines(self):
        described = set()
        for module in public_modules():
            yield f"\nmodule {module.__name__}"
            for name, value in exported(module).items():
                if not inspect.isclass(value):
                    yield f"  {_function(name, value) if callable(value) else name}"
                elif value in described:
                    yield f"  class {name}, as above"
                else:
                    described.add(value)
                    yield f"  class {name}{constructor(value)}{self._bases(value)}"
                    yield from self._body(value)
        yield "\ndata that results hold, whose classes have no public name"
        for model in self._nameless:
            yield f"  {self._names[model]}"
            yield from self._body(model)

    def _bases(self, cls):
        bases = [b for b in cls.__mro__[1:] if b.__module__ == "builtins" or b in self._names]
        names = [base.__name__ for base in bases if base not in (object, BaseException, Exception)]
        return f": {', '.join(names)}" if names else ""

    def _body(self, cls):
        owner = self._names[cls]
        if issubclass(cls, enum.Enum):
            yield from (f"    {each.name} = {each.value!r}" for each in cls)
            return
        inherited = {name for base in cls.__mro__[1:] if base in self._names for name in all_names(base)}
        fields = _fields(cls)
        for name, field in fields.items():
            if name not in inherited and name not in NOT_PROMISED.get(cls.__name__, ()):
                default = (
                    "" if field.is_required() else f" = {_default(field.get_default(call_default_factory=True))!r}"
                )
                yield f"    {name}{default}{self._holds(field.annotation, f'{owner}.{name}')}"
        for name, function in members(cls).items():
            if name == "data" and issubclass(cls, Result):
                yield f"    data{self._holds(data_of(cls), f'{owner}.data')}"
            elif name not in inherited and name not in fields:
                holds = self._holds(_type_of_property(cls, name), f"{owner}.{name}")
                yield f"    {_function(name, function) if function else name + holds}"

    def _holds(self, annotation, place):
        """The words that a field may hold, and the data in it."""
        found = list(dict.fromkeys(self._parts(annotation, place)))
        return f" -> {' | '.join(found)}" if found else ""

    def _parts(self, annotation, place):
        if get_origin(annotation) is Literal:
            yield from sorted(map(repr, get_args(annotation)))
        elif get_origin(annotation):
            for inner in get_args(annotation):
                yield from self._parts(inner, place)
        elif inspect.isclass(annotation) and issubclass(annotation, BaseModel | enum.Enum):
            if annotation not in self._names:
                self._names[annotation] = place
                self._nameless.append(annotation)
            yield self._names[annotation]


def data_of(handle):
    return next(base for cls in handle.__mro__ for base in vars(cls).get("__orig_bases__", ()) if get_args(base))


def _type_of_property(cls, name):
    if name in LISTED_TWICE.get(cls.__name__, ()):
        (data,) = get_args(data_of(cls))
        return _fields(data)[name].annotation if name in _fields(data) else _type_of_property(data, name)
    found = inspect.getattr_static(cls, name, None)
    return found.fget.__annotations__.get("return") if isinstance(found, property) else None


def _fields(cls):
    if not issubclass(cls, BaseModel):
        return {}
    cls.model_rebuild()
    return dict(sorted(cls.model_fields.items()))


def all_names(cls):
    return {*_fields(cls), *members(cls)}


def _function(name, function):
    return f"{'async ' if inspect.iscoroutinefunction(function) else ''}{name}{signature(function)}"


class _Shown(str):
    __repr__ = str.__str__


def _default(value):
    if value is inspect.Parameter.empty:
        return value
    if inspect.isclass(value):
        return _Shown(value.__name__)
    if isinstance(value, BaseModel):
        return _Shown(f"{type(value).__name__}()")
    return _Shown("...") if callable(value) or repr(value).startswith("<") else value


@functools.cache
def _set_by_constructor(cls):
    """Those that dataclasses and named tuples generate have no source."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(vars(cls)["__init__"])))
    except (KeyError, OSError, TypeError):
        return []
    stored = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return [node.attr for node in stored if getattr(node.value, "id", None) == "self"]


def _command_line():
    for name, command in commands().items():
        yield f"\ncommand {name}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in [*arguments, *sorted(set(command.params) - set(arguments), key=lambda flag: flag.opts)]:
            words = ["/".join([*each.opts, *each.secondary_opts])]
            words += ["VALUE"] if each not in arguments and not each.is_flag else []
            words += ["..."] if each.multiple or each.nargs < 0 else []
            words += ["required"] if each.required else []
            words += [] if each.default is None or each.default is False else [f"= {each.default}"]
            yield f"  {' '.join(words)}"


def _pytest_options():
    found = []
    group = SimpleNamespace(addoption=lambda flag, **options: found.append(flag + " VALUE" * ("metavar" in options)))
    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *_: group))
    yield "\npytest plugin"
    yield from (f"  {flag}" for flag in sorted(found))


def _mcp_tools():
    calls = Calls(COMMANDS, Permissions(Workspace()), Budget(samples=1))
    for name, tool in sorted(calls.tools.items()):
        yield f"\nMCP tool {name}"
        schema = calls.schema(tool)
        for argument, form in sorted(schema["properties"].items()):
            required = " required" if argument in schema["required"] else ""
            default = f" = {form['default']}" if "default" in form else ""
            yield f"  {argument} {form['type']}{required}{default}"


if __name__ == "__main__":
    print(describe(), end="")
