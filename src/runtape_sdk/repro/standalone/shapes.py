"""Runs and replies with the fields that they have in the SDK, for where the SDK is not installed."""

import copy
import json
import sys
import types
from pathlib import Path
from typing import Any


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def unpack(value: Any, shared: list[Any]) -> Any:
    """{"$": 3} stands for shared[3], and {"$": [[key, value], ...]} for an object that itself has the key "$"."""
    if isinstance(value, list):
        return [unpack(item, shared) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("$"), int):
        return unpack(shared[value["$"]], shared)
    return {key: unpack(item, shared) for key, item in value.get("$", value.items())}


class Record(types.SimpleNamespace):
    def model_dump(self, **_: Any) -> Any:
        return {name: _dumped(value) for name, value in vars(self).items()}

    def model_dump_json(self, **_: Any) -> str:
        return compact(self.model_dump())


def _dumped(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_dumped, value))
    return value.model_dump() if isinstance(value, Record) else copy.deepcopy(value)


class ToolCall(Record):
    def __init__(self, **fields: Any) -> None:
        super().__init__(**{"name": "", "arguments": {}, "id": None, "malformed": None} | fields)

    def __str__(self) -> str:
        shown = ", ".join(f"{k}={shorten(json.dumps(v, ensure_ascii=False), 80)}" for k, v in self.arguments.items())
        return f"{self.name}({shorten(self.malformed, 80) if self.malformed else shown})"


class Reply(Record):
    def __init__(self, **fields: Any) -> None:
        super().__init__(**{"text": "", "calls": (), "finish_reason": None} | fields)
        self.calls: Any = tuple(ToolCall(**call) if isinstance(call, dict) else call for call in self.calls)

    def __str__(self) -> str:
        return ", ".join(map(str, self.calls)) or f'text: "{shorten(" ".join(self.text.split()), 120)}"'


class Usage(Record):
    @property
    def tokens(self) -> Any:
        return self.input_tokens + self.output_tokens


class Step(Record):
    def __init__(self, **fields: Any) -> None:
        parts = {"reply": Reply, "usage": Usage, "endpoint": Record}
        fields |= {name: kind(**fields[name]) for name, kind in parts.items() if fields.get(name) is not None}
        super().__init__(**fields | {name: tuple(fields.get(name, ())) for name in ("notes", "missing")})

    def __str__(self) -> str:
        if self.kind == "model":
            what = f"{self.name} -> {self.reply or 'no reply'}"
        elif isinstance(self.arguments or {}, dict):
            what = str(ToolCall(name=self.name, arguments=self.arguments or {}))
        else:
            what = str(ToolCall(name=self.name, malformed=str(self.arguments)))
        return f"{self.span_id}  {self.kind}  {shorten(what, 160)}"


class Run(Record):
    def __init__(self, **fields: Any) -> None:
        steps = tuple(Step(**step) for step in fields["steps"])
        super().__init__(**fields | {"steps": steps, "problems": tuple(fields.get("problems", ()))})

    def __str__(self) -> str:
        return "\n".join([f"run {self.id}  {self.name}", *(f"  {step}" for step in self.steps)])


def _unrecorded(target: Any = None, /, **_: Any) -> Any:
    return target if callable(target) else lambda function: function


def stand_in_for_the_sdk(folder: Path) -> None:
    """A grader may import the SDK for its types, decorators and checks. It gets these instead."""

    def missing(name: str) -> Any:
        if name in ("Check", "called", "never_called", "says") and (folder / "runtape_sdk").is_dir():
            return getattr(__import__("runtape_sdk.core.checks", fromlist=[name]), name)
        raise AttributeError(f"runtape_sdk.{name} is not available in a standalone script")

    names = {kind.__name__: kind for kind in (Run, Step, Reply, ToolCall, Usage, compact, shorten)}
    for part in ("", ".core", ".core.data", ".core.reply", ".core.run"):
        module = sys.modules[f"runtape_sdk{part}"] = types.ModuleType(f"runtape_sdk{part}")
        vars(module).update(names, Json=dict, tool=_unrecorded, trace=_unrecorded, __getattr__=missing)
        module.__path__ = [str(folder.joinpath(*module.__name__.split(".")))]
