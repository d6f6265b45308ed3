"""Runs from Inspect AI's logs: one to each sample and epoch, and one to each scorer that asked a model about it.

Each model event holds its whole input, or ranges of a pool of messages. Where an input only adds to the one before,
only what is new is read. A scorer's calls are kept out of the sample's run, so that none is taken for the agent's.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runtape_sdk.core.data import Json, map_strings
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, RunLabel
from runtape_sdk.store.documents import Document, lines_of
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.dialects import ANTHROPIC
from runtape_sdk.store.importers.history import History
from runtape_sdk.store.importers.inspect_messages import Converted, converted, finish_of, settings_of, usage_of
from runtape_sdk.store.importers.steps import digest, runs_of_file
from runtape_sdk.store.importers.supplied import Supplied
from runtape_sdk.store.importers.times import as_datetime, logged_time
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.store.text import Damaged
from runtape_sdk.wire.base import field_of, objects, text_of, without, without_nulls

WITHOUT_RUNS = "this Inspect AI log holds no sample with a model call. It may have been written with --no-log-samples"
_REFERENCES = ("attachment://", "tc://")
_OWN_CONVERSATIONS = ("agent", "scorer", "subtask", "tool")
_NOT_RESENT = ("messages", "system", "extra_headers", "extra_body", "betas", "stream", "stream_options", "timeout")
_OTHER_ADDRESS = "The evaluation had a model_base_url. Pass it as base_url=."
_OTHER_API = "Inspect sent this call through another API. Reruns send it as Chat Completions."


def recognises(documents: list[Document]) -> bool:
    return any(_is_log(value) for _, value in lines_of(documents))


def _is_log(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    has_samples = "version" in value and any("epoch" in sample for _, sample in objects(value.get("samples")))
    return has_samples or (isinstance(value.get("eval"), dict) and "plan" in value)


def read(documents: list[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    runs: list[Run] = []
    for line, log in lines_of(documents):
        if not _is_log(log):
            problems += [] if isinstance(log, Damaged) else [f"line {line} holds no Inspect AI log"]
            continue
        for number, sample in enumerate(field_of(log, "samples", []), 1):
            try:
                runs += [] if isinstance(sample, Damaged) else _InspectSample(sample, log, supplied).runs(path)
            except MALFORMED as error:
                problems.append(f"sample {number} is damaged ({type(error).__name__}: {error})")
    return runs_of_file(runs, problems)


@dataclass(eq=False)
class _Scope:
    """A span of the log whose model calls are a conversation of their own."""

    kind: str
    name: str
    outer: "_Scope | None" = None
    call_id: str | None = None


class _ModelThread:
    """One model's calls within one scope."""

    def __init__(self, history: History, wire: str, attachments: Json) -> None:
        self.history, self.wire, self._attachments = history, wire, attachments
        self._given: list[Json] | None = None
        self._said: list[Json] = []
        self._said_id: Any = None
        self._settings: Json = {}
        self._sent: tuple[Json, Json | None] | None = None
        """The settings of the last call whose raw request is on record, and those that were sent for them."""

    def resolved(self, value: Any) -> Any:
        def resolve(text: str) -> str:
            return str(self._attachments.get(text.partition("//")[2], text)) if text.startswith(_REFERENCES) else text

        return map_strings(value, resolve)

    def ask(self, event: Json, given: list[Json], model: str, **marks: list[str]) -> None:
        is_as_sent = self._configure(event, model)
        self._show(given)
        output = field_of(event, "output", {})
        choice = next((each for _, each in objects(output.get("choices"))), {})
        error = event.get("error") or output.get("error") or (event.get("pending") and "The call never ended.")
        about = _times_of(event)
        about |= marks | {"approximated": [] if is_as_sent else [_OTHER_API]}
        if error or not choice:
            self._said = []
            self.history.reply([], error=str(self.resolved(error) or "The call has no reply."), **about)
        else:
            self.say(choice["message"], finish_of(choice), output, **about)

    def say(self, message: Json, finish: str | None, output: Json, **about: Any) -> None:
        message = self.resolved(message)
        said, whole = converted(message, self.wire), converted(message, self.wire, as_said=True)
        response = providers.response_for(self.wire, whole.chat, finish, usage_of(output))
        self._said, self._said_id = [said.chat], message.get("id")
        self.history.reply([providers.message_for(self.wire, said.chat)], response=response, **about)
        self._mark([said])

    def add(self, messages: list[Json]) -> None:
        for message in self._in_wire_form(messages):
            self.history.add(message)

    def finish(self, messages: list[Json]) -> None:
        """Adds those of the sample's final messages that came after the last reply."""
        replies = [i for i, message in enumerate(messages) if message.get("role") == "assistant"]
        own = [i for i in replies if self._said_id and messages[i].get("id") == self._said_id]
        if self._given is None:
            self.add(messages)
        elif self._said and replies:
            self.add(messages[(own or replies)[-1] + 1 :])

    def _configure(self, event: Json, model: str) -> bool:
        """Prefers the settings of the raw request, which some calls have. False if that went to another API."""
        settings = settings_of(
            self.resolved({k: event.get(k) for k in ("config", "tools", "tool_choice")}), self.wire, model
        )
        call = field_of(event, "call", {})
        if (request := field_of(call, "request", {})) and call.get("response"):
            sent = None
            if providers.format_of_response(call["response"]) == self.wire:
                sent = without_nulls(
                    self.resolved(without(request, *_NOT_RESENT) | field_of(request, "extra_body", {}))
                )
            self._sent = settings, sent
        is_as_sent = True
        if self._sent and self._sent[0] == settings:
            is_as_sent = self._sent[1] is not None
            settings = settings if self._sent[1] is None else {"model": model, "tools": []} | self._sent[1]
        self.history.configure(dict.fromkeys(self._settings) | settings)
        self._settings = settings
        return is_as_sent

    def _show(self, given: list[Json]) -> None:
        """Makes the history this input. Pooled messages are the same objects each time, so comparing them is quick."""
        before, self._given = self._given, given
        if before is not None and given[: len(before)] == before:
            known = len(before) + len(self._said)
            echo = [converted(self.resolved(message), self.wire).chat for message in given[len(before) : known]]
            if echo == self._said and not any(map(self._is_setting, given[known:])):
                return self.add(given[known:])
        asked = {call["id"] for reply in self._said for call in reply.get("tool_calls", ())}
        self.add([m for m in given if m.get("role") == "tool" and m.get("tool_call_id") in asked])  # for their steps
        if self.wire == ANTHROPIC:
            system = [text_of(self.resolved(m).get("content")) for m in given if self._is_setting(m)]
            self.history.configure({"system": [{"type": "text", "text": text} for text in system] or None})
        found = [converted(self.resolved(m), self.wire) for m in given if not self._is_setting(m)]
        self.history.replace(self._joined(found))
        return self._mark(found)

    def _is_setting(self, message: Json) -> bool:
        return self.wire == ANTHROPIC and message.get("role") == "system"

    def _in_wire_form(self, messages: list[Json]) -> list[Json]:
        found = [converted(self.resolved(message), self.wire) for message in messages]
        self._mark(found)
        if system := [each.chat["content"] for each in found if self._is_setting(each.chat)]:
            self.history.configure({"system": "\n\n".join(map(text_of, system))})
        return self._joined([each for each in found if not self._is_setting(each.chat)])

    def _joined(self, found: list[Converted]) -> list[Json]:
        messages: list[Json] = providers.history_for(self.wire, [each.chat for each in found])["messages"]
        return messages

    def _mark(self, found: list[Converted]) -> None:
        for each in found:
            for lack in each.lacks:
                self.history.lack(lack)
            for how in each.approximated:
                self.history.approximate(how)
            if isinstance(content := each.chat.get("content"), str) and content.startswith(_REFERENCES):
                self.history.lack("an attachment that the log names and does not hold")


class _InspectSample:
    def __init__(self, sample: Json, log: Json, supplied: Supplied) -> None:
        self.sample, self.about, self.problems = sample, field_of(log, "eval", {}), list[str]()
        older = field_of(sample, "transcript", {})
        self.events = sample.get("events") or older.get("events") or []
        self.pool = field_of(sample, "events_data", {}).get("messages") or sample.get("message_pool") or []
        self.attachments = field_of(sample, "attachments", {}) | field_of(older, "content", {})
        self.messages = [message for _, message in objects(sample.get("messages"))]

        identity = [self.about.get(key) for key in ("run_id", "task_id", "created")]
        identity = [*(identity if any(identity) else self.messages), sample.get("id"), sample.get("epoch")]
        epoch = "" if sample.get("epoch", 1) in (1, "1") else f", epoch {sample['epoch']}"
        name = f"{self.about.get('task') or 'sample'} {sample.get('id')}{epoch}"
        self.has_calls = has_calls = any(event.get("event") == "model" for _, event in objects(self.events))
        model = str(self.about.get("model") or next((m["model"] for m in self.messages if m.get("model")), ""))
        self.wire, self.model, self.notes = providers.route_of(model)
        self.elsewhere = [_OTHER_ADDRESS] if self.about.get("model_base_url") and not self.notes else []
        # Model events hold the model and the tools, so there is nothing for the user to supply.
        run_id, supplied = digest(json.dumps(identity, sort_keys=True), 32), Supplied() if has_calls else supplied
        self.agent = _ModelThread(
            History(run_id, name, self.wire, supplied, infer_tools=not has_calls), self.wire, self.attachments
        )

        self.top = _Scope("sample", name)
        self.spans: dict[Any, _Scope] = {}
        self.threads: dict[tuple[_Scope, str, Any], _ModelThread] = {}
        self.owners: dict[_Scope, _ModelThread] = {}
        """The first thread of each scope."""
        self.askers: dict[str | None, _ModelThread] = {}
        self.scorers: list[tuple[str, History]] = []

    def runs(self, path: Path) -> list[Run]:
        if not self.has_calls:
            self._read_messages()
        self._walk(self.events, self.top)
        if self.has_calls:
            self.agent.finish(self.messages)
        sample, about, history = self.sample, self.about, self.agent.history
        scores = {name: score.get("value") for name, score in field_of(sample, "scores", {}).items()}
        place = {"task": about.get("task"), "sample": sample.get("id"), "epoch": sample.get("epoch")}
        metadata = field_of(sample, "metadata", {}) | place | {"target": sample.get("target"), "scores": scores}
        metadata |= {key: sample[key] for key in ("limit", "invalidation") if sample.get(key)}
        if error := field_of(sample, "error", {}):
            history.agent["error"] = str(error.get("message"))
        if isinstance(sample.get("input"), str):
            history.agent["given"] = self.agent.resolved({"input": sample["input"]})
        own = history.run(path, self.problems, metadata, labels=self._labels(scores))
        graded = [each.run(path, (), place | {"scorer": name, "grades": own.id}) for name, each in self.scorers]
        return [*graded, own]

    def _labels(self, scores: Json) -> list[RunLabel]:
        """The label that the scores give.

        Only correct and incorrect are verdicts. Of a number it is not known whether more is better.
        """
        if not scores or any(value not in ("C", "I") for value in scores.values()):
            return []
        time = logged_time(self.sample.get("completed_at")) or logged_time(self.about.get("created")) or 0
        note = ", ".join(f"{name}: {value}" for name, value in scores.items())
        return [RunLabel(passed="I" not in scores.values(), note=note, time=as_datetime(time))]

    def _read_messages(self) -> None:
        """Reads the final conversation of a sample whose model calls are not on record."""
        thread, waiting = self.agent, list[Json]()
        config = {"config": field_of(self.about, "model_generate_config", {})}
        thread.history.configure(
            settings_of(config, self.wire, self.model) | {"model": self.model or None, "tools": None}
        )
        for message in self.messages:
            if message.get("role") == "assistant" and message.get("source") != "input":
                thread.add(waiting)
                thread.say(message, None, {}, notes=[*self.notes, *self.elsewhere])
                waiting = []
            else:
                waiting.append(message)
        thread.add(waiting)

    def _walk(self, events: list[Any], scope: _Scope) -> None:
        """Reads the events in order.

        Newer logs name each event's span. Older ones open and close steps, and keep a tool's events within it.
        """
        steps, begun = [scope], None
        for number, event in enumerate(events, 1):
            try:
                kind, here = event["event"], self.spans.get(event.get("span_id"), steps[-1])
                logged_time(event.get("timestamp"), self.problems)
                if kind == "span_begin":
                    outer = self.spans.get(event.get("parent_id"), steps[-1])
                    begun = self.spans[event["id"]] = _within(outer, event.get("type"), event)
                elif kind == "step" and event.get("action") == "begin":
                    steps.append(_within(here, event.get("type"), event))
                elif kind == "step":
                    steps = steps[:-1] or steps
                elif kind == "model":
                    self._model(event, here)
                elif kind == "tool":
                    self._tool(event, here)
                    if begun and begun.kind == "tool" and begun.call_id is None:
                        begun.call_id = event["id"]
                    self._walk(event.get("events") or [], _Scope("tool", event["function"], here, event["id"]))
                elif kind == "subtask":
                    self._walk(event.get("events") or [], _within(here, kind, event))
            except MALFORMED as error:
                name = self.agent.history.name
                self.problems.append(f"event {number} of {name} is damaged ({type(error).__name__}: {error})")

    def _model(self, event: Json, scope: _Scope) -> None:
        given, missing = event.get("input") or [], []
        if ranges := [(int(start), int(stop)) for start, stop in event.get("input_refs") or ()]:
            given = [message for start, stop in ranges for message in self.pool[start:stop]]
            if len(given) != sum(stop - start for start, stop in ranges):
                missing.append("messages that its input names and the log does not hold")
        wire, model, notes = providers.route_of(event["model"])
        key = (scope, wire, event.get("role"))
        if key not in self.threads:
            self.threads[key] = self._new_thread(scope, wire, event)
        self.threads[key].ask(event, given, model, notes=[*notes, *self.elsewhere], missing=missing)
        for _, choice in objects(field_of(event, "output", {}).get("choices"))[:1]:
            calls = objects(field_of(choice, "message", {}).get("tool_calls"))
            self.askers |= {call.get("id"): self.threads[key] for _, call in calls}

    def _new_thread(self, scope: _Scope, wire: str, event: Json) -> _ModelThread:
        scopes = [scope]
        while scopes[-1].outer:
            scopes.append(scopes[-1].outer)
        is_agents = not event.get("role") and wire == self.wire and all(s.kind in ("sample", "agent") for s in scopes)
        if is_agents and self.top not in self.owners:
            self.owners |= dict.fromkeys(scopes, self.agent)
            return self.agent
        name = str(event.get("role") or (event["model"] if scope in self.owners or not scope.outer else scope.name))
        thread = _ModelThread(self._new_history(scopes, name, wire), wire, self.attachments)
        if scope is not self.top:
            self.owners.setdefault(scope, thread)
        return thread

    def _new_history(self, scopes: list[_Scope], name: str, wire: str) -> History:
        """Begins a history under the nearest enclosing tool call or agent, or within a scorer as a run of its own."""
        root = self.agent.history
        for scope in scopes:
            if scope in self.owners:
                return self.owners[scope].history.child(name, wire=wire)
            if scope.call_id in self.askers and scope.call_id:
                return self.askers[scope.call_id].history.child(name, scope.call_id, wire=wire)
            if scope.kind == "scorer":
                run_id = digest(f"{root.id}/scorer {len(self.scorers)}", 32)
                self.scorers.append(
                    (scope.name, History(run_id, f"scorer {scope.name} of {root.name}", wire, Supplied()))
                )
                return self.scorers[-1][1]
        return root.child(name, wire=wire)

    def _tool(self, event: Json, scope: _Scope) -> None:
        thread = self.askers.setdefault(event["id"], self.owners.get(scope, self.agent))
        event = thread.resolved(without(event, "events", "view"))
        result, error = event.get("result"), field_of(event, "error", {})
        thread.history.tool(
            event["id"],
            ToolCall.parse(event["function"], event.get("arguments"), event["id"]),
            result=text_of(result) if isinstance(result, list) and all("text" in p for p in result) else result,
            error=str(error.get("message")) if error else "The tool raised an error." if event.get("failed") else None,
            finished=not event.get("pending"),
            **_times_of(event),
        )


def _times_of(event: Json) -> Json:
    keys = {"started_ns": "timestamp", "ended_ns": "completed"}
    return {name: logged_time(event.get(key)) for name, key in keys.items()}


def _within(outer: _Scope, kind: Any, event: Json) -> _Scope:
    return _Scope(kind, str(event.get("name")), outer) if kind in _OWN_CONVERSATIONS else outer
