"""Refuses a replay in which a tool that the model asks for might not come through the tool seam.

A framework's own way of giving the answer, such as `final_answer` or a forced pydantic model, is no such tool. Text
counts as a call when it labels a name as an action and gives it arguments, runs a function that the prompt defines, or
calls a function of the agent by name.
"""

import functools
import inspect
import re
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile, zip_longest
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from runtape_sdk.analysis.calls import tool_schemas
from runtape_sdk.capture.decorators import TOOL_MARK, tool
from runtape_sdk.capture.integrations import install, missing_seam
from runtape_sdk.core.data import Json, compact, get_at
from runtape_sdk.core.errors import CannotReplay, advise
from runtape_sdk.core.linking import link_tools
from runtape_sdk.core.loaded_classes import OURS, is_users
from runtape_sdk.core.redaction import placeholder_in
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.values import plain
from runtape_sdk.core.written_calls import called_names, labelled_names, plain_actions
from runtape_sdk.executors.tape import Tape, is_real_tool
from runtape_sdk.store import names
from runtape_sdk.wire.base import WireFormat
from runtape_sdk.wire.formats import wire_of

_MOST_OBJECTS = 20_000
_MOST_ITEMS = 500
_OUTPUT_TOOL = re.compile(r"final_(answer|output|result(_\w+)?)|set_model_response|json_tool_call")


@dataclass
class Reach:
    """The functions and classes that an agent's code refers to, found by reading it. None of it is run."""

    decorated: set[str] = field(default_factory=set)
    """The names of tools that have `runtape.tool`."""
    bare: dict[str, str] = field(default_factory=dict)
    """By name, where each function without it is defined."""
    classes: list[type] = field(default_factory=list)
    containers: list[Any] = field(default_factory=list)
    """Its lists and dictionaries, with those that hold its modules' variables and its objects' attributes."""
    decorates: bool = False
    """Whether the code applies `runtape.tool` as it runs, so that a bare function may yet become a tool."""


def reach_of(agent: Any, others: Iterable[Any] = ()) -> Reach:
    reach, seen, waiting = Reach(), dict[int, Any](), deque([agent, *others])
    # The agent's own package is the user's code, even where it is installed like a library.
    own = str(getattr(agent, "__module__", None) or "").partition(".")[0]
    own = own if own not in (*OURS, "functools") and inspect.isroutine(agent) else ""
    tool_bodies: set[int] = set()
    while waiting and len(seen) < _MOST_OBJECTS:
        item = waiting.popleft()
        if id(item) in seen or type(item) in (str, int, float, bytes, bool, type(None)):
            continue
        seen[id(item)] = item
        if type(item) is FunctionType:
            reach.decorates |= _applies_tool(item) and is_users(item.__module__, own)
            if isinstance(name := vars(item).get(TOOL_MARK), str):
                reach.decorated.add(name)
                tool_bodies.add(id(inspect.unwrap(item)))
            elif id(item) not in tool_bodies and "__wrapped__" not in vars(item) and is_users(item.__module__, own):
                reach.bare.setdefault(item.__name__, f"{item.__code__.co_filename}:{item.__code__.co_firstlineno}")
        elif issubclass(type(item), type):
            reach.classes.append(item)
        reach.containers += _containers_of(item, own)
        waiting.extend(_referred_to(item, own))
    return reach


def _containers_of(item: Any, own: str) -> list[Any]:
    kind = type(item)
    if issubclass(kind, dict | list | deque):
        return [item]
    if kind is FunctionType:
        return [item.__globals__] if is_users(item.__module__, own) and "__wrapped__" not in vars(item) else []
    has_attributes = kind.__dictoffset__ and not issubclass(kind, type) and is_users(kind.__module__, own)
    return [object.__getattribute__(item, "__dict__")] if has_attributes else []


def _referred_to(item: Any, own: str) -> list[Any]:
    kind = type(item)  # not isinstance, which asks a proxy for its class
    if kind is FunctionType:
        if "__wrapped__" in vars(item):
            return [item.__wrapped__]
        if not is_users(item.__module__, own):
            return []
        cells = (cell for cell in item.__closure__ or () if not repr(cell).endswith(": empty>"))
        mentioned = set(_names(item.__code__))
        # A name may be a global, or a module that is imported in the body. With globals(), any global is in reach.
        used = [value for name, value in list(item.__globals__.items()) if {name, "globals"} & mentioned]
        used += [sys.modules[name] for name in mentioned if name in sys.modules]
        return [
            *(cell.cell_contents for cell in cells),
            *used,
            *(item.__defaults__ or ()),
            *item.__annotations__.values(),
        ]
    if kind is MethodType:
        return [item.__func__, item.__self__]
    if kind in (staticmethod, classmethod):
        return [item.__func__]
    if issubclass(kind, functools.partial):
        return [item.func, *item.args, *item.keywords.values()]
    if issubclass(kind, dict):
        return list(dict.values(item))[:_MOST_ITEMS]
    if kind in (list, tuple, set, frozenset):
        return list(item)[:_MOST_ITEMS]
    if issubclass(kind, ModuleType):
        return list(vars(item).values()) if is_users(vars(item).get("__name__"), own) else []
    if issubclass(kind, type):
        return [*vars(item).values(), *item.__bases__] if is_users(item.__module__, own) else []
    if kind.__module__ != "types" and not is_users(kind.__module__, own):
        return []
    try:
        return [kind, *object.__getattribute__(item, "__dict__").values()]
    except AttributeError:
        return [kind]


def _applies_tool(function: FunctionType) -> bool:
    """Whether it decorates a function from elsewhere. Defining its own tools, or setting up, does not count."""
    code = function.__code__
    inner = (constant.co_name for constant in code.co_consts if isinstance(constant, CodeType))
    if "tool" not in code.co_names or code.co_name == "__init__" or any(name.isidentifier() for name in inner):
        return False
    ours = (tool, sys.modules["runtape_sdk"])
    return any(function.__globals__.get(name) is one for name in code.co_names for one in ours)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def refuse_missing_seams() -> None:
    install()
    if seam := missing_seam():
        raise CannotReplay(
            f"The installed {seam.library} has no {seam.attribute}, so {seam.captures} could really happen in a "
            "replay. Upgrade runtape-sdk, or use a version of that library that `runtape-sdk doctor` accepts."
        )


def refuse_placeholders(tool: str, arguments: Any) -> None:
    if found := placeholder_in(plain(arguments)):
        raise CannotReplay(
            f"{tool} was about to run with {found} in its arguments, which stands for a secret that was not "
            f"recorded. Give the real value with args= or results=, or use stubs={{{tool!r}: ...}}."
        )


class _LazyRequest:
    """A model call's request, which is built and read only if a reply gives cause."""

    def __init__(self, source: Step | Json, wire: WireFormat | None) -> None:
        self._source, self._wire = source, wire

    @cached_property
    def body(self) -> Json:
        body = self._source.arguments if isinstance(self._source, Step) else self._source
        return body if isinstance(body, dict) else {}

    @cached_property
    def instructions(self) -> str:
        """All that stands before the model's first turn, where an agent that parses its actions must list them."""
        slots = takewhile(lambda slot: slot.role != "assistant", self._wire.slots(self.body) if self._wire else [])
        texts = (get_at(self.body, slot.path) for slot in slots if slot.role in ("system", "user"))
        return "\n".join(text for text in texts if isinstance(text, str))

    def mentions(self, name: str) -> bool:
        return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", self.instructions))


def _listed(step: Step, key: str) -> list[str]:
    value = step.attributes.get(key)
    return list(map(str, value)) if isinstance(value, list | tuple) else []


class Interception:
    """Knows which of an agent's tools a replay can stand in for."""

    def __init__(self, run: Run, reach: Reach, live_tools: Collection[str]) -> None:
        self._reach, self._live = reach, live_tools
        self._links = link_tools(run)
        self._dispatches = False
        """Whether the run shows a written action that a tool of another name carried out."""
        self._declared = {name for step in run.steps for name in step.attributes.get(names.DECLARED_TOOLS, ())}
        # An imported tool step shows only that a tool ran, and nothing about this agent's code.
        native = any(names.MODEL_CALLS in step.attributes or names.FUNCTION in step.attributes for step in run.steps)
        self._steps: dict[str, Step] = {}
        """By the name that the model uses, a step that shows the tool coming through the seam."""
        for step in run.steps:
            if step.kind == "tool" and (native or step.attributes.get(names.DECORATED)):
                asked = self._links.get(step.span_id)
                self._steps |= {step.name: step} | ({asked.call.name: step} if asked else {})

    def refuse_unseen_tools(self, tape: Tape) -> None:
        """Refuses, before the start, a run in which the model asked for a tool that we cannot stand in for."""
        for step in tape.around_start:
            if step.name not in self._live:
                raise CannotReplay(
                    f"This step lies inside the tool {step.name}, whose body would have to run to reach it. Allow "
                    f"that with live_tools=[{step.name!r}] (--live-tool), or resume from step {step.span_id}."
                )
        inside = {step.span_id for step in tape.tools if step.name not in self._live}
        self._refuse_what_escaped(tape, inside)
        unsafe: list[str] = []
        for step, following in zip_longest(tape.steps, tape.steps[1:]):
            if not step.reply or not inside.isdisjoint(tape.ancestors(step)):
                continue
            request = _LazyRequest(step, wire_of(step))
            # Whether a decorator is still there is judged at each reply, since the agent's code may yet apply it.
            unknown = [call for call in step.reply.calls if not self._was_seen(call.name)]
            outputs = [call for call in unknown if self._is_output(call.name, request.body)]
            offered = tool_schemas(step) if unknown else {}
            unsafe += [call.name for call in unknown if call not in outputs and not self._is_safe(call.name, offered)]
            written = self._written(step.reply.text, outputs, request)
            if following and following.kind == "tool":  # one tool may carry out every action
                self._dispatches |= any(name not in self._steps and name not in self._reach.bare for name in written)
                written = [name for name in written if name in self._reach.bare]
            unsafe += [name for name in written if not self._was_seen(name) and not self._is_safe(name, [name])]
        if unsafe := [name for name in unsafe if name not in self._live]:
            raise self._refusal("The recorded run used", unsafe, " Then record the run again.")

    def _refuse_what_escaped(self, tape: Tape, inside: set[str]) -> None:
        """Refuses a run that, outside its tools, sent a model request that is not on the tape or started a process."""
        for step in (tape.top, *tape.steps):
            requests, programs = (_listed(step, key) for key in (names.UNRECORDED, names.PROCESSES))
            if not (requests or programs) or is_real_tool(step) or not inside.isdisjoint(tape.ancestors(step)):
                continue
            if requests:
                raise CannotReplay(
                    f"The recorded run sent a model request that is not on the tape ({requests[0]}), so a replay "
                    "would send it again. Make that request in a function with @runtape.tool, or through a client "
                    "that `runtape-sdk doctor` lists as captured. Then record the run again."
                )
            if programs := [name for name in programs if name not in self._live]:
                problem = CannotReplay(
                    f"The recorded run started {' and '.join(programs)} in another process, where a replay can "
                    "intercept nothing. Decorate the function that starts it with @runtape.tool. Then record the run "
                    "again."
                )
                advice = f" If it is safe to run, say so with live_tools={programs!r} (--live-tool)."
                raise advise(problem, advice, "live_tools")

    def admit(self, who: str, reply: Reply, wire: WireFormat, sent: Json, declared: Collection[str]) -> None:
        """Refuses a reply that asks for such a tool. `declared` are the names vouched for during this replay."""
        offered, request = wire.tool_schemas(sent), _LazyRequest(sent, wire)
        unseen = [call for call in reply.calls if not (call.name in declared or self._is_safe(call.name, offered))]
        outputs = [call for call in unseen if self._is_output(call.name, sent)]
        unseen = [call for call in unseen if call not in outputs]
        unsafe = [call.name for call in unseen]
        for name in self._written(reply.text, outputs, request):
            has_code = name in self._reach.bare or (not self._dispatches and request.mentions(name))
            unsafe += [name] if has_code and name not in declared and not self._is_safe(name, [name]) else []
        if unsafe := [name for name in unsafe if name not in self._live]:
            raise self._refusal(who, unsafe)
        for call in unseen:  # it will run without our seeing it again
            refuse_placeholders(call.name, call.arguments)

    def _was_seen(self, name: str) -> bool:
        return name in self._steps or name in self._declared

    def _is_output(self, name: str, request: Json) -> bool:
        """Whether a tool is only a framework's way of getting the answer, with none of the user's code behind it."""
        if name in self._reach.bare:
            return False
        is_forced = f'"{name}"' in compact(request.get("tool_choice"))
        is_model = any(kind.__name__ == name and issubclass(kind, BaseModel) for kind in self._reach.classes)
        return bool(_OUTPUT_TOOL.fullmatch(name)) or (is_forced and is_model)

    def _written(self, text: str, outputs: list[ToolCall], request: _LazyRequest) -> list[str]:
        """The actions that a reply writes in its text, or in its structured output, for the agent to parse."""
        text, bare = "\n".join([text, *(compact(call.arguments) for call in outputs)]), self._reach.bare
        found = plain_actions(text, lambda: request.instructions)
        found += [name for name in labelled_names(text) if name in bare]
        found += [name for name in called_names(text) if name in bare and request.mentions(name)]
        return [name for name in dict.fromkeys(found) if not self._is_output(name, {})]

    def _is_safe(self, name: str, offered: Collection[str]) -> bool:
        step, reach = self._steps.get(name), self._reach
        known_as = {name, step.name} if step else {name}
        if known_as & reach.decorated:
            return True
        if step:
            return reach.decorates or not (step.attributes.get(names.DECORATED) and step.name in reach.bare)
        # A name that the model made up has no code behind it.
        return name not in reach.bare and bool(offered) and name not in offered

    def _refusal(self, who: str, tools: list[str], then: str = "") -> CannotReplay:
        tools = list(dict.fromkeys(tools))
        where = [f"{name} ({self._reach.bare[name]})" if name in self._reach.bare else name for name in tools]
        problem = CannotReplay(
            f"{who} {' and '.join(tools)}, which a replay cannot intercept, so the real code would run. "
            f"Decorate {' and '.join(where)} with @runtape.tool.{then}"
        )
        advice = f" If it is safe to run, or is no function at all, say so with live_tools={tools!r} (--live-tool)."
        return advise(problem, advice, "live_tools")
