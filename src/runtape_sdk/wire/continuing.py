"""Continues a request by one turn: a reply's calls, each answered with a result that the agent once sent."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from runtape_sdk.core.data import Json, compact, get_at
from runtape_sdk.core.reply import Reply
from runtape_sdk.wire.base import EMPTY, Exchange, WireFormat, objects, without

_ID_KEYS = ("id", "tool_call_id", "tool_use_id", "call_id", "toolUseId")
_WRAPPERS = ("functionResponse", "function_response", "toolResult")
_ID_LENGTH = 9  # Mistral takes nine letters or digits and nothing else


class SentResult(NamedTuple):
    """A tool's result in a request's history, and so in the form that the agent gives it."""

    request: Json
    exchange: Exchange


def with_results(wire: WireFormat, request: Json, reply: Reply, results: Sequence[SentResult]) -> Json | None:
    """The request that follows the reply, with one result for each call. None in a format that is not bundled.

    The calls' ids come from their place, so that equal replies give equal requests, which share a batch and a cache.
    """
    history = request.get(wire.history_field) or []
    history = [{"role": "user", "content": history}] if isinstance(history, str) else history
    calls = [
        call.model_copy(update={"id": sent.exchange.call.id and _id_at(len(history), position)})
        for position, (call, sent) in enumerate(zip(reply.calls, results, strict=True))
    ]
    turn = _as_history(wire, Reply(text=reply.text, calls=tuple(calls)), history)
    if turn is None:
        return None
    answers: list[Json] = []
    for call, (source, exchange) in zip(calls, results, strict=True):
        path = exchange.result_path
        answer = _answering(get_at(source, path), exchange.call.id, call.id)
        if len(path) == 2:  # the result is a whole message, and not a part of one
            answers.append(answer)
        else:
            answers = answers or [{"role": get_at(source, path[:2]).get("role", "user"), str(path[2]): []}]
            answers[0][str(path[2])].append(answer)
    return wire.tidy(wire.for_resend(request | {wire.history_field: [*history, *turn, *answers]}))


def _id_at(turn: int, position: int) -> str:
    return hashlib.sha256(compact([turn, position]).encode()).hexdigest()[:_ID_LENGTH]


def _as_history(wire: WireFormat, reply: Reply, history: list[Json]) -> list[Json] | None:
    response = wire.response_for(reply, "")
    match wire.name:
        case "openai.chat":
            # A server that was sent reasoning with earlier calls may refuse a call without the field.
            reasons = any("reasoning_content" in message for _, message in objects(history))
            return [response["choices"][0]["message"] | ({"reasoning_content": EMPTY} if reasons else {})]
        case "openai.responses":
            said = [{"role": "assistant", "content": reply.text}] if reply.text else []
            return [*said, *(without(item, "id", "status") for item in response["output"] if "call_id" in item)]
        case "anthropic.messages":
            return [{"role": "assistant", "content": response["content"]}]
        case "gemini.generate_content":
            return [response["candidates"][0]["content"]]
        case "bedrock.converse":
            return [response["output"]["message"]]
        case "ollama.chat":
            return [response["message"]]
    return None


def _answering(result: Json, old: str | None, new: str | None) -> Json:
    """A copy of a result for another call, without what may stand only once: its own id, and a cache mark."""
    ids = {key: new for key in _ID_KEYS if old and key in result and str(result[key]) == old}
    inner = {key: _answering(result[key], old, new) for key in _WRAPPERS if isinstance(result.get(key), dict)}
    return without(result, "id", "cache_control") | inner | ids
