"""Makes a logged call into a model step that can be resent, or that says why it cannot."""

import re
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from runtape_sdk.core.data import Json, scalars
from runtape_sdk.core.redaction import placeholder_in
from runtape_sdk.core.run import Deferred, Endpoint
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.calls import LoggedCall, converted_history, has_reasoning_items
from runtape_sdk.store.importers.dialects import (
    ANTHROPIC,
    THOUGHTS,
    as_chat,
    dialect_of,
)
from runtape_sdk.store.importers.steps import NO_MAX_TOKENS, Redactor, response_fields
from runtape_sdk.store.importers.supplied import NO_MODEL, NO_TOOLS
from runtape_sdk.store.packing import GrowingRequest
from runtape_sdk.wire.base import objects, without_nulls
from runtape_sdk.wire.formats import wire_format

NO_MESSAGES = "its messages (turn on content capture in the tracer)"

# What tracers put in place of content.
_STAND_INS = {
    "__REDACTED__": "content that the tracer was set to hide",
    "redacted-by-litellm": "content that the tracer was set to hide",
    "<fully masked due to failed mask function>": "content that the tracer was set to hide",
    "[Scrubbed due to '": "content that Logfire scrubbed",
    "<truncated due to size exceeding limit>": "content that Langfuse cut for its size",
    "<not serializable>": "a value that the tracer could not write",
    "@@@langfuseMedia:": "media that Langfuse keeps apart from the trace",
    "mlflow-attachment://": "media that MLflow keeps apart from the trace",
    "braintrust_attachment": "media that Braintrust keeps apart from the trace",
}
_STAND_IN = re.compile("|".join(map(re.escape, _STAND_INS)))
_NO_REASONING = "The reasoning in its history is on record in a form that the API does not take, and is left out."
_THOUGHT_FIELDS = ("content", "text", "thinking", "reasoning", "encrypted_content", "data")


class _RequestFacts(NamedTuple):
    """What a step says of its request."""

    lacks: tuple[str, ...] = ()
    holds_secret: bool = False
    loses_reasoning: bool = False

    @classmethod
    def of(cls, call: LoggedCall, request: Json, lacks: list[str]) -> Self:
        """The facts of the call's own messages. `request` is redacted."""
        texts = [text for text in scalars(request) if isinstance(text, str)]
        lost = not call.verbatim and bool(_thoughts_in(call.messages or []).difference(texts))
        is_carried = any("reasoning_content" in message for _, message in objects(request.get("messages")))
        return cls((*lacks, *hidden_in(texts)), bool(placeholder_in(texts)), lost and not is_carried)

    def after(self, earlier: "_RequestFacts") -> "_RequestFacts":
        return _RequestFacts(
            tuple(dict.fromkeys([*earlier.lacks, *self.lacks])),
            earlier.holds_secret or self.holds_secret,
            earlier.loses_reasoning or self.loses_reasoning,
        )


class _ChainLink(NamedTuple):
    """The request of a call in a chain, and what the next call needs to add its messages to it."""

    call: LoggedCall
    request: GrowingRequest
    facts: _RequestFacts
    wire: str
    dialect: str | None
    is_in_wire_form: bool
    length: int
    """That of the history in the common form."""

    def goes_on_with(self, call: LoggedCall) -> bool:
        """Whether converting the call's own messages by themselves gives what converting the whole history would."""
        if call.verbatim:
            return True
        own = call.messages or []
        begins_a_turn = not own or ("role" in own[0] and as_chat(own[:1])[0]["role"] in ("user", "assistant"))
        return (
            begins_a_turn
            and not self.call.verbatim
            and call.system == self.call.system
            and dialect_of(own) in (None, self.dialect)
            and call.wire_given(self.dialect) == self.wire
            and (self.is_in_wire_form or not has_reasoning_items(own))
        )


class CallSteps:
    """Makes the steps of one file's calls. Those of a chain share one list of messages, so the work is linear."""

    def __init__(self, redact: Redactor) -> None:
        self._redact = redact
        self._links: dict[int, _ChainLink] = {}

    def fields(self, call: LoggedCall) -> Json:
        """The fields of the call's step."""
        fields: Json = {}
        missing, notes, facts = list(call.missing), list(call.notes), _RequestFacts()
        if call.follows:
            link = self._link(call)
            call, fields["given"], facts = replace(call, api=link.wire), link.request, link.facts
        elif call.messages:
            fields["given"] = Deferred(partial(_request, call, self._redact))
            request, lacks = call.request()
            facts = _RequestFacts.of(call, self._redact(request), lacks)
        elif not set(missing) - {NO_MODEL, NO_TOOLS}:
            missing.insert(0, NO_MESSAGES)
        wire, response = call.wire, self._redact(call.whole_response())
        notes += [f"The reply on record lacks {lack}." for lack in hidden_in(response)]
        notes += [NO_MAX_TOKENS] if fields and wire == ANTHROPIC and "max_tokens" not in call.settings else []
        notes += [_NO_REASONING] if facts.loses_reasoning else []
        if call.provider and not call.base_url and not call.provider.startswith(("openai", "anthropic")):
            notes.append(providers.sent_elsewhere(call.provider))
        return fields | {
            "kind": "model",
            "name": self._redact(str(call.settings.get("model") or "model")),
            "endpoint": Endpoint(format=wire, base_url=_bare(call.base_url), headers=call.headers),
            "redacted": facts.holds_secret or bool(placeholder_in(response)),
            "missing": tuple(dict.fromkeys([*missing, *facts.lacks])),
            "notes": tuple(notes),
            **response_fields(wire, response),
        }

    def _link(self, call: LoggedCall) -> _ChainLink:
        if id(call) not in self._links:
            before = self._link(call.follows) if call.follows else None
            goes_on = before is not None and before.goes_on_with(call)
            self._links[id(call)] = self._next_link(before, call) if before and goes_on else self._first_link(call)
        return self._links[id(call)]

    def _first_link(self, call: LoggedCall) -> _ChainLink:
        whole = call.whole()
        request, facts = self._grown(whole, *whole.request(), None)
        form = whole.wire, dialect_of(whole.messages or ()), whole.is_in_wire_form
        return _ChainLink(call, request, facts, *form, len(whole.chat()))

    def _next_link(self, before: _ChainLink, call: LoggedCall) -> _ChainLink:
        own = call.messages or []
        if call.verbatim:
            request, facts = self._grown(call, *call.request(), before)
            return before._replace(call=call, request=request, facts=facts, wire=call.wire)
        chat, history, lacks = as_chat(own), {before.request.field: own}, list[str]()
        if not before.is_in_wire_form:
            history, lacks = converted_history(chat, before.wire, before.length)
        system = {
            key: value for key, value in before.request.settings.items() if key == providers.SYSTEM.get(before.wire)
        }
        part = replace(call, api=before.wire)
        request, facts = self._grown(part, *part.request_with(system | history, lacks), before)
        return before._replace(call=call, request=request, facts=facts, length=before.length + len(chat))

    def _grown(
        self, call: LoggedCall, request: Json, lacks: list[str], before: _ChainLink | None
    ) -> tuple[GrowingRequest, _RequestFacts]:
        """The request, with its messages put after the earlier ones."""
        request, field = self._redact(without_nulls(request)), wire_format(call.wire).history_field
        facts, added = _RequestFacts.of(call, request, lacks), request[field]
        messages, count = (before.request.messages, before.request.count) if before else ([], 0)
        if messages[count : count + len(added)] != added:  # a retry finds its messages there already
            messages = messages if count == len(messages) else messages[:count]
            messages += added
        grown = GrowingRequest(request | {field: []}, field, messages, count + len(added))
        return grown, facts.after(before.facts) if before else facts


def _request(call: LoggedCall, redact: Redactor) -> Any:
    return redact(without_nulls(call.request()[0]))


def hidden_in(value: Any) -> list[str]:
    """What a tracer took out of this content and left a mark for."""
    marks = (mark for text in scalars(value) if isinstance(text, str) for mark in _STAND_IN.findall(text))
    return list(dict.fromkeys(_STAND_INS[mark] for mark in marks))


def _thoughts_in(messages: list[Json]) -> set[str]:
    """The text of the reasoning parts, or their sealed form."""
    parts = [part for m in messages for _, part in objects(m.get("parts", m.get("content")))]
    found = (p.get(key) for p in parts if p.get("type") in THOUGHTS for key in _THOUGHT_FIELDS)
    return {text for text in found if text and isinstance(text, str)}


def _bare(url: str | None) -> str | None:
    """The address without a user, a password or a query, which may be credentials."""
    if not url:
        return None
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
