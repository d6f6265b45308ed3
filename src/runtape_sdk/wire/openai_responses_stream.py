"""Responses events, and the response that they stand for."""

from collections.abc import Iterable, Iterator
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.wire.base import field_of, objects, without

UNFINISHED = ("queued", "in_progress")
_CALL_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}
_PART_FIELDS = {"output_text": "text", "summary_text": "text", "refusal": "refusal"}
_DELTAS = ("output_text", "refusal", "function_call_arguments", "custom_tool_call_input")
_DELTA_EVENTS = frozenset(f"response.{name}.delta" for name in _DELTAS)


def assemble(events: Iterable[Json]) -> tuple[Json, bool]:
    response: Json = {}
    items: dict[int, Json] = {}
    unfinished: dict[int, list[str]] = {}
    for event in events:
        kind, index = field_of(event, "type", ""), field_of(event, "output_index", 0)
        if isinstance(event.get("response"), dict):
            response = dict(event["response"])
        elif kind == "response.output_item.added" and isinstance(event.get("item"), dict):
            items[index], unfinished[index] = event["item"], []
        elif kind == "response.output_item.done" and isinstance(event.get("item"), dict):
            items[index] = event["item"]
            unfinished.pop(index, None)
        elif kind in _DELTA_EVENTS and index in unfinished:
            unfinished[index].append(field_of(event, "delta", ""))
        elif kind == "error":
            response["error"] = event.get("error") or without(event, "type", "sequence_number")
    for index, fragments in unfinished.items():
        items[index] = _so_far(items[index], "".join(fragments))
    # The last event may leave out the items, or their encrypted reasoning.
    if final := objects(response.get("output")):
        secrets = {str(item.get("id")): item.get("encrypted_content") for item in items.values()}
        response["output"] = [
            item | {"encrypted_content": secret} if (secret := secrets.get(str(item.get("id")))) else item
            for _, item in final
        ]
    elif items:
        response["output"] = [items[index] for index in sorted(items)]
    return response, response.get("status") not in (None, *UNFINISHED)


def _so_far(item: Json, text: str) -> Json:
    if text and str(item.get("type")) in _CALL_FIELDS:
        return item | {_CALL_FIELDS[item["type"]]: text}
    return item | {"content": [{"type": "output_text", "text": text, "annotations": []}]} if text else item


def events(response: Json) -> Iterator[Json]:
    for number, (name, fields) in enumerate(_named_events(response)):
        yield {"type": f"response.{name}", "sequence_number": number, **fields}


def _named_events(response: Json) -> Iterator[tuple[str, Json]]:
    opening: Json = response | {"status": "in_progress", "output": [], "usage": None, "error": None}
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in objects(response.get("output")):
        kind, at = item.get("type"), {"output_index": index, "item_id": item.get("id")}
        key = _CALL_FIELDS.get(str(kind))
        parts = {"message": "content", "reasoning": "summary"}.get(str(kind))
        blank: dict[str, Any] = {key: ""} if key else {parts: []} if parts else {}
        yield "output_item.added", {"output_index": index, "item": item | blank}
        if key:
            yield f"{kind}_{key}.delta", at | {"delta": item.get(key)}
            yield f"{kind}_{key}.done", at | {key: item.get(key), "name": item.get("name")}
        for position, part in objects(item.get(parts) if parts else None):
            yield from _part_events(part, at | {f"{parts}_index": position})
        yield "output_item.done", {"output_index": index, "item": item}
    status = response.get("status")
    yield status if status in ("failed", "incomplete") else "completed", {"response": response}


def _part_events(part: Json, at: Json) -> Iterator[tuple[str, Json]]:
    kind = str(part.get("type"))
    key = _PART_FIELDS.get(kind)
    of_part, of_text = (
        ("reasoning_summary_part", f"reasoning_{kind}") if "summary_index" in at else ("content_part", kind)
    )
    yield f"{of_part}.added", at | {"part": part | ({key: ""} if key else {})}
    if key:
        yield f"{of_text}.delta", at | {"delta": part.get(key), "logprobs": []}
        yield f"{of_text}.done", at | {key: part.get(key), "logprobs": []}
    yield f"{of_part}.done", at | {"part": part}
