"""A whole response as the event stream that a provider would have sent for it: the reverse of `assemble`."""

import json
from collections.abc import Callable, Iterator

from runtape_sdk.core.data import Json
from runtape_sdk.wire.base import objects


def event_stream(format_name: str, request: Json, response: Json) -> bytes:
    events = EVENTS[format_name](request, response)
    if format_name == "openai.chat":
        return "".join([*(f"data: {json.dumps(event)}\n\n" for event in events), "data: [DONE]\n\n"]).encode()
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def _chat(request: Json, response: Json) -> Iterator[Json]:
    head = {key: value for key, value in response.items() if key not in ("choices", "usage", "error")}
    head = {"id": "", "created": 0, "model": request.get("model")} | head | {"object": "chat.completion.chunk"}
    for position, choice in objects(response.get("choices")):
        message = {key: value for key, value in (choice.get("message") or {}).items() if value is not None}
        calls = [call | {"index": i} for i, call in objects(message.pop("tool_calls", None))]
        deltas = [{"role": message.pop("role", "assistant")}, message, *({"tool_calls": [call]} for call in calls)]
        part: Json = {"index": choice.get("index", position), "delta": {}, "finish_reason": None}
        for delta in filter(None, deltas):
            yield head | {"choices": [part | {"delta": delta}]}
        yield head | {"choices": [part | {key: choice.get(key) for key in ("finish_reason", "logprobs")}]}
    if response.get("error"):
        yield {"error": response["error"]}
    elif response.get("usage"):
        # A chunk without choices breaks an agent that did not ask for one.
        if (request.get("stream_options") or {}).get("include_usage"):
            yield head | {"choices": [], "usage": response["usage"]}
        else:
            yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": None}], "usage": response["usage"]}


def _responses(_request: Json, response: Json) -> Iterator[Json]:
    opening: Json = response | {"status": "in_progress", "output": [], "usage": None, "error": None}
    events: list[Json] = [{"type": f"response.{stage}", "response": opening} for stage in ("created", "in_progress")]
    for index, item in objects(response.get("output")):
        events += _item_events(item, index)
    status = response.get("status") or "completed"
    if status in ("completed", "incomplete", "failed"):
        events.append({"type": f"response.{status}", "response": response})
    elif isinstance(response.get("error"), dict):
        events.append(response["error"] | {"type": "error"})
    return (event | {"sequence_number": number} for number, event in enumerate(events))


_STREAMED_FIELDS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


def _item_events(item: Json, index: int) -> Iterator[Json]:
    at = {"item_id": item.get("id"), "output_index": index}
    kind = str(item.get("type"))
    event, field = _STREAMED_FIELDS.get(kind, (None, ""))
    emptied: Json = {field: ""} if event else {"message": {"content": []}, "reasoning": {"summary": []}}.get(kind, {})
    yield {"type": "response.output_item.added", "output_index": index, "item": item | emptied}
    if event:
        yield at | {"type": f"response.{event}.delta", "delta": item.get(field, "")}
        yield at | {"type": f"response.{event}.done", "name": item.get("name"), field: item.get(field, "")}
    for position, part in objects(item.get("content") if kind == "message" else None):
        text = "refusal" if part.get("type") == "refusal" else "output_text"
        yield from _part_events(at | {"content_index": position}, part, "content_part", text)
    for position, part in objects(item.get("summary") if kind == "reasoning" else None):
        where = at | {"summary_index": position}
        yield from _part_events(where, part, "reasoning_summary_part", "reasoning_summary_text")
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _part_events(at: Json, part: Json, part_event: str, text_event: str) -> Iterator[Json]:
    field = "refusal" if text_event == "refusal" else "text"
    text = part.get(field, "")
    yield at | {"type": f"response.{part_event}.added", "part": part | {field: ""}}
    yield at | {"type": f"response.{text_event}.delta", "delta": text, "logprobs": []}
    yield at | {"type": f"response.{text_event}.done", field: text, "logprobs": []}
    yield at | {"type": f"response.{part_event}.done", "part": part}


def _messages(_request: Json, response: Json) -> Iterator[Json]:
    ending = {key: response.get(key) for key in ("stop_reason", "stop_sequence")}
    ending |= {key: response[key] for key in ("stop_details", "container") if key in response}
    usage = response.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    opening = {key: value for key, value in response.items() if key != "error"}
    yield {"type": "message_start", "message": opening | dict.fromkeys(ending) | {"content": [], "usage": usage}}
    for index, block in objects(response.get("content")):
        emptied, deltas = _block_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | emptied}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    if response.get("error"):
        yield {"type": "error", "error": response["error"]}
    else:
        yield {"type": "message_delta", "delta": ending, "usage": usage}
        yield {"type": "message_stop"}


def _block_deltas(block: Json) -> tuple[Json, list[Json]]:
    """The fields that a block starts without, and the deltas that fill them."""
    if block.get("type") == "text":
        cited = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations") or ()]
        text = {"type": "text_delta", "text": block.get("text", "")}
        return {"text": "", **({"citations": []} if cited else {})}, [*cited, text]
    if block.get("type") == "thinking":
        fields = ("thinking", "signature")
        return dict.fromkeys(fields, ""), [{"type": f"{name}_delta", name: block.get(name, "")} for name in fields]
    if str(block.get("type")).endswith("tool_use"):
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block.get("input", {}))}]
    return {}, []


EVENTS: dict[str, Callable[[Json, Json], Iterator[Json]]] = {
    "openai.chat": _chat,
    "openai.responses": _responses,
    "anthropic.messages": _messages,
}
