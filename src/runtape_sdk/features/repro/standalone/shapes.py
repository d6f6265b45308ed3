"""Runs and replies with the fields that they have in the SDK, for where the SDK is not installed."""

import asyncio
import copy
import functools
import importlib.abc
import importlib.machinery
import inspect
import json
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def one_line(text: str) -> str:
    return " ".join(text.split())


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
        return ", ".join(map(str, self.calls)) or f'text: "{shorten(one_line(self.text), 120)}"'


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
        labels = tuple(Record(**label) for label in fields.get("labels", ()))
        super().__init__(**fields | {"steps": steps, "labels": labels, "problems": tuple(fields.get("problems", ()))})

    @property
    def passed(self) -> Any:
        return next((label.passed for label in reversed(self.labels) if label.passed is not None), None)

    def __str__(self) -> str:
        return "\n".join([f"run {self.id}  {self.name}", *(f"  {step}" for step in self.steps)])


def _unrecorded(target: Any = None, /, **_: Any) -> Any:
    return target if callable(target) else lambda function: function


class _SdkStandIn(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves imports of the SDK: its types, decorators, checks and Fail. The rest can be imported, but not used."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find_spec(self, name: str, *_: Any, **__: Any) -> Any:
        place = self.folder.joinpath(*name.split("."))
        if name.partition(".")[0] != "runtape_sdk" or place.with_suffix(".py").is_file():
            return None
        spec = importlib.machinery.ModuleSpec(name, self)
        spec.submodule_search_locations = [str(place)]
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        names = {kind.__name__: kind for kind in (Run, Step, Reply, ToolCall, Usage, compact, one_line, shorten)}
        vars(module).update(
            names, Json=dict, wait=wait, wait_here=wait, tool=_unrecorded, trace=_unrecorded, __getattr__=self.missing
        )
        # A script has no redaction rules and no key, so the checks compare placeholders as plain text.
        vars(module).update(redact_value=lambda value: value, same_but_for_key=lambda *_: False)

    def missing(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("Check", "answered", "called", "never_called", "says", "Fail"):
            return getattr(
                importlib.import_module(f"runtape_sdk.core.{'scoring' if name == 'Fail' else 'checks'}"), name
            )

        def refuse(*_: Any, **__: Any) -> None:
            raise RuntimeError(f"the SDK's {name} is not available in a standalone script")

        return type(name, (Exception,), {"__new__": refuse})  # a class, so that it can stand in an annotation


_event_loop = functools.cache(asyncio.new_event_loop)  # one for all cases, since an async client is bound to its first


def wait(value: Any) -> Any:
    """Gives the value, awaited if it is awaitable."""
    if not inspect.isawaitable(value):
        return value
    if asyncio._get_running_loop() is None:
        return _event_loop().run_until_complete(value)
    with ThreadPoolExecutor(1) as thread:  # an async grader has called an async check
        return thread.submit(asyncio.run, asyncio.wait_for(value, None)).result()


def stand_in_for_the_sdk(folder: Path) -> None:
    sys.meta_path.insert(0, _SdkStandIn(folder))
