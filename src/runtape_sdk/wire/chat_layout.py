"""Keeps how a Chat Completions stream was cut into chunks, so that a replay can cut the stored response alike.

Compatible servers differ in where they put the role, the finish reason and the usage, and agents come to rely on it.
A layout holds the lengths of texts and never the texts, since redaction would not see a secret that is in pieces.
It is a list of runs of like chunks: `chunk` has 0 in place of each text, `times` counts them,
and `lengths` are those of the texts, in order.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

from runtape_sdk.core.data import Json, JsonPath, get_at

_TEXT = 0
_CALL_FIELDS = frozenset({"index", "id", "type", "function"})
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)
_MOST_CHUNKS = 1_000_000  # a stranger's file may name any number


def runs_of(events: Iterable[Json]) -> list[Json] | None:
    """None if the chunks carry more than text, tool calls and usage."""
    runs: list[Json] = []
    try:
        for event in events:
            lengths: list[int] = []
            chunk: Json = {"choices": [_outline(choice, lengths) for choice in event["choices"]]}
            if event.get("usage"):
                chunk["usage"] = event["usage"]
            if runs and runs[-1]["chunk"] == chunk:
                runs[-1]["times"] += 1
                runs[-1]["lengths"] += lengths
            else:
                runs.append({"chunk": chunk, "times": 1, "lengths": lengths})
    except _MALFORMED:
        return None
    return runs


def _outline(choice: Json, lengths: list[int]) -> Json:
    delta: Json = {}
    for key, value in choice["delta"].items():
        if isinstance(value, str) and key != "role":
            delta[key] = _TEXT
            lengths.append(len(value))
        elif key == "tool_calls" and value:
            delta[key] = [_call_outline(call, lengths) for call in value]
        elif key == "role" or value in (None, []):
            delta[key] = value
        else:
            raise ValueError(key)
    if choice.get("logprobs"):
        raise ValueError("logprobs")
    return {"index": choice.get("index", 0), "delta": delta, "finish_reason": choice.get("finish_reason")}


def _call_outline(call: Json, lengths: list[int]) -> Json:
    if not _CALL_FIELDS.issuperset(call):
        raise ValueError("tool_calls")
    if (arguments := (call.get("function") or {}).get("arguments")) is None:
        return call
    lengths.append(len(arguments))
    return call | {"function": call["function"] | {"arguments": _TEXT}}


def chunks_of(response: Json, layout: list[Json]) -> list[Json]:
    if sum(abs(run["times"]) for run in layout) > _MOST_CHUNKS:
        return []
    head = {key: value for key, value in response.items() if key not in ("choices", "usage")}
    messages = {choice["index"]: choice["message"] for choice in response["choices"]}
    calls: defaultdict[int, _StreamedCalls] = defaultdict(_StreamedCalls)
    places: defaultdict[JsonPath, list[tuple[Json, str, int]]] = defaultdict(list)
    chunks = []
    for run in layout:
        next_length: Callable[[], int] = list(reversed(run["lengths"])).pop
        for _ in range(run["times"]):
            chunks.append(head | {"object": "chat.completion.chunk"} | deepcopy(run["chunk"]))
            for choice in chunks[-1]["choices"]:
                index, delta = choice["index"], choice["delta"]
                for key, value in delta.items():
                    if value == _TEXT:
                        places[index, key].append((delta, key, next_length()))
                    for call in value if key == "tool_calls" and value else ():
                        place = (index, key, calls[index].position(call), "function", "arguments")
                        if (call.get("function") or {}).get("arguments") == _TEXT:
                            places[place].append((call["function"], "arguments", next_length()))
    for path, pieces in places.items():
        text, start = get_at(messages, path), 0
        for holder, key, length in pieces:
            holder[key], start = text[start : start + length], start + length
        holder[key] += text[start:]  # a placeholder may be longer than its secret
    return chunks


class _StreamedCalls:
    """Tells which of a message's tool calls a fragment belongs to."""

    def __init__(self) -> None:
        self._open: dict[Any, tuple[Any, int]] = {}
        self._count = 0

    def position(self, call: Json) -> int:
        index, call_id = call.get("index"), call.get("id")
        if index not in self._open or (call_id and call_id != self._open[index][0]):
            self._open[index] = call_id, self._count
            self._count += 1
        return self._open[index][1]
