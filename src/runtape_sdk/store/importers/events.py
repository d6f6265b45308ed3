"""Runs from the files of the `runtape` package, which is another project: one numbered event to a line."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.redaction import placeholder_in
from runtape_sdk.core.reply import Usage
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store.documents import Document, lines_of
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.call_steps import CallSteps
from runtape_sdk.store.importers.calls import LoggedCall, complete
from runtape_sdk.store.importers.dialects import ANTHROPIC, CHAT, RESPONSES
from runtape_sdk.store.importers.held_history import follow_responses
from runtape_sdk.store.importers.steps import Redactor, digest, with_problems
from runtape_sdk.store.importers.supplied import Supplied
from runtape_sdk.store.importers.times import nanoseconds
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.store.text import Damaged
from runtape_sdk.wire.formats import wire_format

_VERSION = 1
_TYPES = ("run_start", "llm_request", "llm_response", "tool_call", "tool_result", "run_end")
_APIS = {"chat.completions": CHAT, "responses": RESPONSES, "messages": ANTHROPIC}


def recognises(documents: list[Document]) -> bool:
    return any(_is_event(value) for _, value in lines_of(documents))


def _is_event(value: Any) -> bool:
    return isinstance(value, dict) and value.get("type") in _TYPES and isinstance(value.get("payload"), dict)


def read(documents: list[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    logs = [_EventLog(path)]
    for line, event in lines_of(documents):
        if _is_event(event) and event["type"] == "run_start":
            logs.append(_EventLog(path))
        try:
            logs[-1].add(event)
        except MALFORMED as error:
            problems.append(f"line {line} is not an event ({type(error).__name__}: {error})")
            logs[-1].add(Damaged(line, "is not an event"))
    built = [(log, log.steps(supplied, problems)) for log in logs if log.opened or log.about]
    runs = [
        Run(
            id=log.id,
            name=steps[0].name,
            steps=tuple(steps),
            metadata=log.redact(dict(log.about.get("tags") or {})),
            path=path,
        )
        for log, steps in built
    ]
    return with_problems(runs, problems)


class _EventLog:
    def __init__(self, path: Path) -> None:
        self.path, self.redact = path, Redactor()
        self.about: Json = {}
        self.root: Json = {"kind": "agent", "given": {}, "finished": False}
        self.opened: dict[int, Json] = {}
        """The fields of each step, by the number of the event that began it."""
        self.calls: dict[int, LoggedCall] = {}
        self.bases: dict[int, int] = {}
        """For each request of which only the new messages are written, the number of the one that it adds to."""
        self.standing: dict[str, Json] = {}
        """By provider, the system prompt and the tools. They are written only when that provider's change."""
        self.damage: list[int] = []
        self.unexplained: str | None = None
        """A lost request, which may have changed them."""

    @property
    def id(self) -> str:
        """The run's id. The package's own id comes first, so that it works as a prefix."""
        own = str(self.about.get("run_id", "")).lower()
        filler = digest(own or f"{self.path.name}{self.root.get('started_ns')}", 32)
        return (own + filler)[:32] if set(own) <= set("0123456789abcdef") else filler

    def add(self, event: Any) -> None:
        if isinstance(event, Damaged):
            return self.damage.append(event.line)
        kind, payload, number, parent = event["type"], event["payload"], int(event["id"]), event.get("parent")
        now = nanoseconds(round(float(event.get("ts") or 0) * 1e6) * 1000)
        self.root.setdefault("started_ns", now)
        step = self.opened.get(parent)
        if kind == "run_start":
            if payload.get("version", _VERSION) != _VERSION:
                raise UnreadableFile(
                    f"{self.path} is in version {payload['version']} of the runtape package's format, "
                    f"and runtape-sdk reads version {_VERSION}."
                )
            self.about = payload | {"tags": dict(payload.get("tags") or {})}
        elif kind == "run_end":
            failed = payload.get("status", "ok") != "ok"
            self.root |= {
                "finished": True,
                "ended_ns": now,
                "error": self.root.get("error", "error") if failed else None,
            }
        elif kind == "llm_request":
            self.calls[number] = self._call(number, payload)
            self.opened[number] = {"started_ns": now, "finished": False}
        elif kind == "tool_call":
            described = {"name": str(payload["name"]), "given": payload.get("arguments")}
            described["call_id"] = payload.get("call_id") and str(payload["call_id"])
            self.opened[number] = described | {"kind": "tool", "started_ns": now, "finished": False}
        elif kind == "error":
            (step or self.root).update({"error": _error(payload)} | ({"finished": True} if step else {}))
        elif kind == "llm_response" and parent not in self.calls:
            self.unexplained = self._lost()  # the reply to a request that is gone, with whatever that changed
        elif step and kind in ("llm_response", "tool_result"):
            step |= {"finished": True, "ended_ns": now}
            if kind == "llm_response":
                answered = replace(self.calls[parent])
                _take_response(answered, payload, event.get("meta") or {})
                self.calls[parent] = answered.checked()
            else:
                step |= {"result": payload.get("result"), "error": payload.get("error") and _error(payload["error"])}
        return None

    def _lost(self) -> str:
        return f"the request on line {self.damage[-1]}, which is damaged" if self.damage else "an earlier request"

    def _call(self, number: int, payload: Json) -> LoggedCall:
        standing = self.standing.setdefault(str(payload.get("provider")), {})
        standing |= {key: payload[key] for key in ("system", "tools") if key in payload}
        api = _APIS.get(str(payload.get("api")))
        call = LoggedCall(api=api, provider=str(payload.get("provider") or "").lower(), verbatim=api is not None)
        call.base_url = payload.get("endpoint") and str(payload["endpoint"])
        messages = payload.get("messages")
        base = self.calls.get(payload["base"]) if "base" in payload and payload["base"] != number else None
        adds = base is not None and payload["base"] < number and bool(base.messages or payload["base"] in self.bases)
        if "base" in payload:
            call.missing += dict.fromkeys(base.missing) if base else [self._lost()]
            messages = [*payload["messages_append"]] if adds else None
        if self.unexplained and not {"system", "tools"} <= payload.keys():
            call.missing.append(self.unexplained)
        request = {**(payload.get("params") or {}), **standing, "model": payload.get("model")}
        call.take_request(request | {"messages": messages})
        call.checked()
        self.bases.pop(number, None)
        self.bases |= {number: payload["base"]} if adds else {}
        return call

    def _follow_bases(self) -> None:
        """Makes each call follow its base, unless they go to different APIs or the provider holds their history."""
        for number in sorted(self.bases):
            call, base = self.calls[number], self.calls[self.bases[number]]
            call.follows = base
            if call.api != base.api or any(wire_format(c.wire).held_ids(c.request()[0]) for c in (call, base)):
                self.calls[number] = call.whole()

    def steps(self, supplied: Supplied, problems: list[str]) -> list[Step]:
        self._follow_bases()
        calls, run_id, models = list(self.calls.values()), self.id, CallSteps(self.redact)
        follow_responses(calls)
        complete(calls, supplied)
        name = str(self.about.get("name") or self.path.stem)
        root = Step(span_id=digest(run_id, 16), **self.redact(self.root | {"name": name}))
        steps = [root]
        for number, opened in self.opened.items():
            fields = self.redact(opened)
            try:
                fields |= models.fields(self.calls[number]) if number in self.calls else {}
                fields.setdefault("redacted", number not in self.calls and bool(placeholder_in(fields)))
                steps.append(Step(span_id=digest(f"{run_id}/{number}", 16), parent_id=root.span_id, **fields))
            except MALFORMED as error:
                problems.append(f"event {number} is damaged ({type(error).__name__})")
        return steps


def _take_response(call: LoggedCall, payload: Json, meta: Json) -> None:
    if providers.format_of_response(payload.get("raw")):
        call.response = payload["raw"]
        return
    call.take_output({"role": "assistant", "content": payload.get("text"), "tool_calls": payload.get("tool_calls")})
    call.finish = payload.get("stop_reason") and str(payload["stop_reason"])
    if tokens := meta.get("tokens"):
        call.usage = Usage(input_tokens=tokens.get("input") or 0, output_tokens=tokens.get("output") or 0)


def _error(error: Any) -> str:
    return f"{error.get('type')}: {error.get('message')}" if isinstance(error, dict) else str(error)
