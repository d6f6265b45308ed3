"""A run's tool calls, and what came of each."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from runtape_sdk.core.data import Json, JsonPath
from runtape_sdk.core.redaction import redact_value
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.values import plain
from runtape_sdk.patches.environment import Environment, settled

_COMPLAINT = re.compile(
    r"\W*(\w*error|\w*exception|fail(ed|ure)|invalid|unknown|denied|cannot|could not|no such|(\S+ ){0,3}not found)\b",
    re.IGNORECASE,
)
_ID_NAME = re.compile(r"(^|_)(ids?|key|ref|reference|number|no)$|[a-z]I[dD]s?$")


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json

    @cached_property
    def text(self) -> str:
        return json.dumps(self.arguments, default=plain)

    @cached_property
    def key(self) -> str:
        return self.name + json.dumps(self.arguments, sort_keys=True, default=plain)

    @cached_property
    def ids(self) -> frozenset[str | int]:
        return frozenset(value for path, value in leaves(self.arguments) if is_id(value, last_name(path)))

    def public(self) -> ToolCall:
        return ToolCall(name=self.name, arguments=json.loads(self.text))


class Answer(NamedTuple):
    result: Any
    error: str | None = None

    @property
    def complaint(self) -> str | None:
        """The tool's error, whether it was raised or returned."""
        result = self.result
        if self.error:
            return self.error
        if isinstance(result, str):
            if not result.startswith('{"') or len(result) > 400:
                return result if result[:1] not in "{[" and _COMPLAINT.match(result) else None
            result = parsed(result)
        refused = isinstance(result, dict) and (
            result.get("error") or result.get("ok") is False or result.get("success") is False
        )
        return json.dumps(result) if refused else None

    def matches(self, step: Step) -> bool:
        """Whether the record holds this answer. A log has only text where a traced tool has values and errors."""
        if self.error:
            message = self.error.partition(": ")[2] or self.error
            return step.error is not None or (isinstance(step.result, str) and message in step.result)
        if step.error:
            return self.complaint is not None
        return any(
            parsed(result) == parsed(step.result) or step.result in _as_logged(result)
            for result in (self.result, redact_value(self.result))
        )


def _as_logged(result: Any) -> tuple[str, ...]:
    return str(result), json.dumps(result, default=plain), *([""] if result is None else [])


def perform(environment: Environment, call: Call) -> Answer:
    """The tool gets its own copy of the arguments, and the result is copied before the state can move under it."""
    try:
        return Answer(plain(settled(environment.call(call.name, json.loads(call.text)))))
    except Exception as error:
        return Answer(None, f"{type(error).__name__}: {error}")


def tool_steps(run: Run) -> list[Step]:
    """The tool steps that a replay makes. One within another is made by the outer one."""
    inside: set[str | None] = set()
    found = []
    for step in run.steps:
        if step.parent_id in inside:
            inside.add(step.span_id)
        elif step.kind == "tool":
            inside.add(step.span_id)
            found.append(step)
    return found


def call_of(step: Step) -> Call:
    return Call(step.name, ToolCall.parse(step.name, step.arguments).arguments)


def parsed(result: Any) -> Any:
    """A result that is JSON text, as the value that it stands for."""
    if isinstance(result, str) and result.lstrip()[:1] in ("{", "[", '"'):
        try:
            return json.loads(result)
        except (ValueError, RecursionError):
            pass
    return result


def leaves(value: Any, path: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def last_name(path: JsonPath) -> str:
    return next((key for key in reversed(path) if isinstance(key, str)), "")


def is_id(value: Any, name: str = "") -> bool:
    """Whether a value names one thing, so that two calls that hold it are about the same thing."""
    if isinstance(value, str):
        if not 0 < len(value) <= 200 or " " in value:
            return False
        return bool(_ID_NAME.search(name)) or (len(value) > 2 and not value.replace("_", "").isalpha())
    return type(value) is int and bool(_ID_NAME.search(name))
