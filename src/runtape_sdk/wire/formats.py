"""Finds a wire format among those of the installed integrations, and asks them all what an answer means."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from pydantic import BaseModel

from runtape_sdk.core.data import Json, get_at
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.run import Step
from runtape_sdk.wire.anthropic_messages import ANTHROPIC_MESSAGES
from runtape_sdk.wire.base import FinishKind, WireFormat
from runtape_sdk.wire.bedrock_converse import CONVERSE
from runtape_sdk.wire.gemini import GEMINI
from runtape_sdk.wire.ollama_chat import OLLAMA_CHAT
from runtape_sdk.wire.openai_chat import OPENAI_CHAT
from runtape_sdk.wire.openai_responses import OPENAI_RESPONSES

GROUP = "runtape_sdk.integrations"
# The importers write these, so they are read even where their integration fails to load, and cannot be replaced.
# Chat Completions is last because it recognises the most.
_BUNDLED = (OPENAI_RESPONSES, ANTHROPIC_MESSAGES, GEMINI, CONVERSE, OLLAMA_CHAT, OPENAI_CHAT)


@cache
def load_integrations() -> dict[str, Any]:
    """By name, what each entry point in the group names, or the exception that loading it raised."""
    loaded = {}
    for entry in entry_points(group=GROUP):
        try:
            loaded[entry.name] = entry.load()
        except Exception as error:  # a third party's module may raise anything
            loaded[entry.name] = error
    return loaded


def all_formats() -> Iterator[WireFormat]:
    """Every format. The integrations are loaded only if the caller looks beyond the bundled ones."""
    yield from _BUNDLED
    bundled = {wire.name for wire in _BUNDLED}
    for integration in load_integrations().values():
        yield from (wire for wire in getattr(integration, "formats", ()) if wire.name not in bundled)


def find_format(name: str) -> WireFormat | None:
    return next((wire for wire in all_formats() if wire.name == name), None)


def wire_format(name: str) -> WireFormat:
    if (wire := find_format(name)) is None:
        raise CannotReplay(
            f"The wire format {name!r} is not known (known: {', '.join(sorted(w.name for w in all_formats()))}). "
            "Upgrade runtape-sdk, or install the integration that recorded the run."
        )
    return wire


def wire_of(step: Step) -> WireFormat | None:
    """The format of a model step, if it has one that is known."""
    return find_format(step.endpoint.format) if step.endpoint else None


def response_schema(wire: WireFormat, request: Json) -> Json:
    """The JSON Schema that a request sets for the reply. It is empty if there is none."""
    for path in wire.response_schema_paths:
        with suppress(LookupError, TypeError, ValueError):
            found = get_at(request, path)
            for wrapper in ("json_schema", "schema"):
                found = found[wrapper] if wrapper in found else found  # noqa: SIM401 (it may be text)
            return dict(json.loads(found) if isinstance(found, str) else found)
    return {}


def recognise(answer: Any, asked_in: WireFormat) -> tuple[WireFormat | None, Json]:
    """The format of what a user's function answered, and the answer as a response of that format."""
    answer = _plain(answer)
    # A third party's format may resemble a bundled one, so the one that was asked in is tried first.
    first = () if asked_in in _BUNDLED else (asked_in,)
    for wire in (*first, *all_formats()) if isinstance(answer, dict) else ():
        if (response := wire.recognise(answer)) is not None:
            return wire, response
    return None, {}


def _plain(answer: Any) -> Any:
    if isinstance(answer, BaseModel):
        return answer.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    if isinstance(answer, dict):
        return {key: _plain(item) for key, item in answer.items()}
    return [_plain(item) for item in answer] if isinstance(answer, list) else answer


def finish_kind(reply: Reply) -> FinishKind | None:
    """What the reply's finish reason means, or None if no format knows the word.

    A cached or stored reply does not name its format, so the first format that knows the word decides.
    """
    reason = (reply.finish_reason or "stop").partition(":")[0]  # a server may add details, as in "content_filter: SPII"
    return next((wire.finish_reasons[reason] for wire in all_formats() if reason in wire.finish_reasons), None)


def is_cut_short(reply: Reply) -> bool:
    """Whether the provider ended it before the model did, so that nobody knows what it would have gone on to do."""
    return finish_kind(reply) not in ("stop", None)


def is_broken(reply: Reply) -> bool:
    return is_cut_short(reply) or any(call.malformed is not None for call in reply.calls)
