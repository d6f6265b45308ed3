"""Chat Completions chunks, and the response that they stand for."""

from collections.abc import Iterable, Iterator
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.wire.base import objects, without

# These arrive whole, and some servers repeat them in every chunk.
_NAMES = ("role", "id", "type", "name")


class _Text(list[str]):
    """A string in fragments. Joining once at the end keeps a long stream linear."""


class _Choice:
    def __init__(self) -> None:
        self.fields: Json = {"message": {"role": "assistant", "content": None}, "finish_reason": None}
        self.calls: list[Json] = []
        self._open: dict[str, Json] = {}

    def add(self, chunk: Json) -> None:
        delta = dict(chunk["delta"]) if isinstance(chunk.get("delta"), dict) else {}
        for _, part in objects(delta.pop("tool_calls", None)):
            _merge(self._call_for(part), {key: value for key, value in part.items() if key != "index"})
        _merge(self.fields, {"message": delta, "logprobs": chunk.get("logprobs")})
        if isinstance(chunk.get("finish_reason"), str):
            self.fields["finish_reason"] = chunk["finish_reason"]

    def _call_for(self, part: Json) -> Json:
        """Some servers leave `index` out or always send 0, so a new id also starts a new call."""
        index, call_id = str(part.get("index")), part.get("id")
        call = self._open.get(index)
        if call_id and (call is None or call.get("id", call_id) != call_id):
            call = next((c for c in self.calls if c.get("id") == call_id), None) if call else None
        if call is None:
            call = {}
            self.calls.append(call)
        self._open[index] = call
        return call

    def done(self, index: int) -> Json:
        if self.calls:
            self.fields["message"]["tool_calls"] = self.calls
        return {"index": index, **_joined(self.fields)}


def assemble(events: Iterable[Json]) -> tuple[Json, bool]:
    response: Json = {}
    choices: dict[int, _Choice] = {}
    for event in events:
        response |= {key: value for key, value in event.items() if value and key not in ("choices", "obfuscation")}
        for _, chunk in objects(event.get("choices")):
            index = chunk["index"] if isinstance(chunk.get("index"), int) else 0
            choices.setdefault(index, _Choice()).add(chunk)
    response |= {"object": "chat.completion", "choices": [choices[index].done(index) for index in sorted(choices)]}
    return response, bool(choices) and all(choice["finish_reason"] for choice in response["choices"])


def chunks(response: Json) -> Iterator[Json]:
    head = without(response, "choices", "usage") | {"object": "chat.completion.chunk"}
    for position, choice in objects(response.get("choices")):
        message = choice.get("message") or {}
        deltas = [without(message, "tool_calls")]
        deltas += [{"tool_calls": [call | {"index": i}]} for i, call in objects(message.get("tool_calls"))]
        going_on = {"index": choice.get("index", position), "finish_reason": None}
        for delta in deltas:
            yield head | {"choices": [going_on | {"delta": delta}]}
        yield head | {"choices": [going_on | without(choice, "message") | {"delta": {}}]}
    if response.get("usage"):
        yield head | {"choices": [], "usage": response["usage"]}


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        held = whole.get(key)
        if value is None:
            continue
        if key in _NAMES and isinstance(value, str):
            if value:
                whole[key] = held + value if key == "name" and isinstance(held, str) and held != value else value
        elif isinstance(value, dict):
            _merge(held if isinstance(held, dict) else _set(whole, key, {}), value)
        elif isinstance(value, str):
            (held if isinstance(held, _Text) else _set(whole, key, _Text())).append(value)
        elif isinstance(value, list):
            (held if type(held) is list else _set(whole, key, [])).extend(value)
        else:
            whole[key] = value


def _set(whole: Json, key: str, value: Any) -> Any:
    whole[key] = value
    return value


def _joined(value: Any) -> Any:
    if isinstance(value, _Text):
        return "".join(value)
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value
