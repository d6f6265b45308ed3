"""Writes a question of ours as a request: by itself, or at the end of a recorded one."""

from runtape_sdk.core.data import Json, get_at, with_changes
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.wire.base import WireFormat, field_of, without
from runtape_sdk.wire.bundled import BundledFormat
from runtape_sdk.wire.logged import LoggedFormat
from runtape_sdk.wire.parts import PartsFormat
from runtape_sdk.wire.plain_requests import plain_request

_ROOM_TO_ANSWER = 200  # tokens


def question_alone(wire: WireFormat, model: str, question: str, limit: int, recorded: Json) -> Json:
    """A request that holds only the question. It keeps a gateway's choice of hosts, which says who may see the text."""
    if not isinstance(wire, BundledFormat | LoggedFormat):
        return wire.with_settings(_cut_down(wire, question, recorded), {"model": model})
    request = plain_request(wire, model, question, limit, recorded)
    if recorded.get("max_completion_tokens"):
        request = without(request, "max_tokens") | {"max_completion_tokens": limit}
    return request | {key: recorded[key] for key in ("provider",) if key in recorded}


def _cut_down(wire: WireFormat, question: str, recorded: Json) -> Json:
    """For a third party's format: one of the user's turns, with the question as its text, and no other content."""
    slots = [*wire.slots(recorded), *wire.enum_slots(recorded)]
    for slot in (each for each in slots if each.role == "user" and each.form == "text"):
        turn = slot.path[:2] if slot.path[0] == wire.history_field else slot.path[:1]
        if sum(other.path[: len(turn)] == turn for other in slots) == 1:
            content = {path[0] for path in (*(s.path for s in slots), *(path for path, _ in wire.tools(recorded)))}
            asked = get_at(with_changes(recorded, {slot.path: question}), turn)
            settings = without(recorded, *map(str, content), "tool_choice")
            return settings | {str(turn[0]): [asked] if len(turn) > 1 else asked}
    raise CannotReplay(f"No question can be written in the format {wire.name}. Name a model, with its base_url=.")


def with_question(wire: WireFormat, request: Json, question: str) -> Json | None:
    """The request with one more turn of the user's, to be answered in plain text. None in other formats.

    The provider may read all before that turn from its cache.
    """
    nested = wire.settings(request, "max_tokens") if "max_tokens" in wire.setting_paths else {}
    if 0 < field_of(nested, "max_tokens", 0) < _ROOM_TO_ANSWER:
        request = wire.with_settings(request, {"max_tokens": _ROOM_TO_ANSWER})
    if isinstance(wire, PartsFormat):
        return wire.with_question(request, question)
    history, turn = request.get(wire.history_field) or [], {"role": "user", "content": question}
    history = [{"role": "user", "content": history}] if isinstance(history, str) else history
    match wire.name:
        case "openai.chat" | "openai.responses":
            request = without(request, "response_format", "text", "function_call", "stop")
            request |= {"tool_choice": "none"} if request.get("tools") else {}
        case "anthropic.messages":
            # A changed choice costs the cached messages there, so only one that forces a call is changed.
            if field_of(request, "tool_choice", {}).get("type") in ("any", "tool"):
                request = request | {"tool_choice": {"type": "none"}}
        case "ollama.chat":
            request = without(request, "format")
        case _:
            return None
    limits = ("max_tokens", "max_completion_tokens", "max_output_tokens")
    roomier = {key: _ROOM_TO_ANSWER for key in limits if 0 < field_of(request, key, 0) < _ROOM_TO_ANSWER}
    return request | roomier | {wire.history_field: [*history, turn]}
