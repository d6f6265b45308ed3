"""Messages events, and the message that they stand for."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from runtape_sdk.core.data import Json, compact
from runtape_sdk.wire.base import field_of, objects, without, without_nulls

_IN_FRAGMENTS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details")


class _Block:
    def __init__(self, start: Json) -> None:
        self.fields = dict(start)
        self._fragments: dict[str, list[str]] = {}

    def add(self, delta: Json) -> None:
        if key := _IN_FRAGMENTS.get(str(delta.get("type"))):
            self._fragments.setdefault(key, []).append(field_of(delta, key, ""))
        elif delta.get("type") == "citations_delta":
            self.fields["citations"] = [*field_of(self.fields, "citations", []), delta.get("citation")]
        else:
            self.fields |= without(delta, "type")

    def done(self) -> Json:
        for key, fragments in self._fragments.items():
            text = "".join(fragments)
            if key != "partial_json":
                self.fields[key] = field_of(self.fields, key, "") + text
            elif text:
                self.fields["input"] = text  # arguments that were cut short stay as they came
                with suppress(ValueError, RecursionError):
                    self.fields["input"] = json.loads(text)
        return self.fields


def assemble(events: Iterable[Json]) -> tuple[Json, bool]:
    message: Json = {}
    blocks: dict[int, _Block] = {}
    for event in events:
        kind, index = event.get("type"), field_of(event, "index", 0)
        if kind == "message_start":
            message = dict(field_of(event, "message", {}))
        elif kind == "content_block_start":
            blocks[index] = _Block(field_of(event, "content_block", {}))
        elif kind == "content_block_delta" and index in blocks:
            blocks[index].add(field_of(event, "delta", {}))
        elif kind == "content_block_stop" and event.get("incomplete"):
            blocks.pop(index, None)
        elif kind == "message_delta":
            # Its counts are totals, and leave out those that have not changed.
            usage = field_of(message, "usage", {}) | without_nulls(field_of(event, "usage", {}))
            message |= without_nulls(without(event, "type", "delta") | field_of(event, "delta", {})) | {"usage": usage}
        elif kind == "error":
            message["error"] = event.get("error")
    if blocks:
        message["content"] = [*field_of(message, "content", []), *(block.done() for block in blocks.values())]
    return message, bool(message.get("stop_reason"))


def events(response: Json) -> Iterator[Json]:
    usage = response.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    end = {key: response[key] for key in _AT_THE_END if key in response}
    opening: Json = without(response, "error") | dict.fromkeys(end) | {"content": [], "usage": usage}
    yield {"type": "message_start", "message": opening}
    for index, block in objects(response.get("content")):
        start, deltas = _in_parts(block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    if response.get("error"):
        yield {"type": "error", "error": response["error"]}
    else:
        yield {"type": "message_delta", "delta": end, "usage": usage}
        yield {"type": "message_stop"}


def _in_parts(block: Json) -> tuple[Json, list[Json]]:
    """How a block opens, and the deltas that fill it."""
    if "input" in block:
        text = block["input"] if isinstance(block["input"], str) else compact(block["input"])
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": text}]
    keys = [key for key in ("text", "thinking", "signature") if key in block and block["type"] in ("text", "thinking")]
    return block | dict.fromkeys(keys, ""), [{"type": f"{key}_delta", key: block[key]} for key in keys]
