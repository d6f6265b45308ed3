"""OpenAI's Responses format."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar

from runtape_sdk.core.data import Json, JsonPath, compact
from runtape_sdk.core.reply import Reply, ToolCall, Usage
from runtape_sdk.wire import openai_responses_history as history
from runtape_sdk.wire.base import (
    MCP_SERVER,
    Exchange,
    Rebuilt,
    Role,
    Slot,
    Turn,
    field_of,
    new_id,
    objects,
    text_of,
    without,
)
from runtape_sdk.wire.bundled import BundledFormat, content_slots
from runtape_sdk.wire.fragments import Fragment
from runtape_sdk.wire.framing import SSE, sse_body

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant"}
_ARGUMENTS = {"function_call": "arguments", "custom_tool_call": "input"}
_RESULTS = ("function_call_output", "custom_tool_call_output")
# Calls that the agent carries out, of tools that the API defines, and the field that says what to do.
_ACTIONS = {
    "computer_call": "action",
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
}
# Any other type of tool is taken to run at the provider, so that a new one is refused until it is known.
_HARMLESS_TOOLS = (
    *("function", "custom", "namespace", "tool_search", "clock"),
    *("computer", "computer_use_preview", "local_shell", "apply_patch"),
)
_ONE_OFF = ("stream", "stream_options", "background", "background_options", "conversation", "previous_response_id")
_UNREADABLE_REASONING = re.compile(r"encrypted.content|Item with id '?rs_|reasoning.*not supported", re.IGNORECASE)
_PART_FIELDS = {"output_text": "text", "summary_text": "text", "refusal": "refusal"}
_DELTAS = ("output_text", "refusal", "function_call_arguments", "custom_tool_call_input")
_DELTA_EVENTS = frozenset(f"response.{name}.delta" for name in _DELTAS)


class OpenAIResponses(BundledFormat):
    name = "openai.responses"
    provider = "openai"
    path = "/responses"
    history_field = "input"
    response_schema_paths = (("text", "format"),)
    usage_paths: ClassVar[Mapping[str, JsonPath]] = {
        "input_tokens": ("usage", "input_tokens"),
        "cached_tokens": ("usage", "input_tokens_details", "cached_tokens"),
        "cache_write_tokens": ("usage", "input_tokens_details", "cache_write_tokens"),
        "output_tokens": ("usage", "output_tokens"),
    }

    def slots(self, request: Json) -> list[Slot]:
        slots = self.tool_slots(request)
        slots += content_slots(request.get("instructions"), Slot(("instructions",), "system", "system prompt"))
        variables = request["prompt"].get("variables") if isinstance(request.get("prompt"), dict) else None
        for name, value in (variables or {}).items():
            if isinstance(value, str):
                slots.append(Slot(("prompt", "variables", name), "system", f"prompt variable {name}"))
        if isinstance(request.get("input"), str):
            slots.append(Slot(("input",), "user", "user (item 1)"))
        by_path = {path: e for e in self.exchanges(request) for path in (e.call_path, e.result_path)}
        for i, item in objects(request.get("input")):
            kind, exchange, role = (
                item.get("type"),
                by_path.get(("input", i)),
                _ROLES.get(str(item.get("role")), "user"),
            )
            if kind in _ARGUMENTS:
                key, role, name = _ARGUMENTS[kind], "arguments", f"arguments of {item.get('name')}"
            elif kind in (*_RESULTS, "local_shell_call_output", "apply_patch_call_output", "mcp_call"):
                key, role, name = "output", "result", f"result of {exchange.call if exchange else 'a tool'}"
            elif kind == "reasoning" and not item.get("encrypted_content"):
                key, role, name = "content", "assistant", "reasoning"
            elif "role" in item:
                key, name = "content", "system prompt" if role == "system" else role
            else:
                continue
            slot = Slot(("input", i, key), role, f"{name} (item {i + 1})", exchange, is_reasoning=kind == "reasoning")
            parts = content_slots(item.get(key), slot)
            slots += [part for part in parts if part.form == "text" or role != "assistant"]
        return slots

    def exchanges(self, request: Json) -> list[Exchange]:
        found = []
        waiting: dict[str, tuple[ToolCall, JsonPath]] = {}
        for i, item in objects(request.get("input")):
            kind, call_id = str(item.get("type")), str(item.get("call_id"))
            if kind in _ARGUMENTS:
                waiting[call_id] = (_tool_call(item), ("input", i))
            elif kind in _RESULTS and call_id in waiting:
                found.append(Exchange(*waiting.pop(call_id), ("input", i)))
        return found

    def without_exchanges(self, request: Json, exchanges: Sequence[Exchange]) -> Json:
        items = request["input"]
        results = {exchange.call_path[1]: exchange.result_path[1] for exchange in exchanges}
        gone: set[Any] = set()
        for turn in _model_turns(items):
            calls = [i for i in turn if i in results]
            rest = [items[i].get("type") for i in turn if i not in results]
            # Reasoning is bound to the items of its turn, so they go together or not at all. Text that is left
            # without any call would sit beside another assistant turn, so that turn stays whole too.
            if calls and set(rest) <= {"reasoning"}:
                gone |= {*turn, *(results[i] for i in calls)}
            elif "reasoning" not in rest and set(rest) & set(_ARGUMENTS):
                gone |= {*calls, *(results[i] for i in calls)}
        kept = [item for i, item in enumerate(items) if i not in gone]
        if not kept or (_is_from_model(kept[-1]) and kept[-1] is not items[-1]):
            return self.without_exchanges(request, exchanges[:-1]) if exchanges else request
        return request | {"input": kept}

    def text_in_place_of(self, attachment: Json, text: str) -> Json:
        return {"type": "input_text", "text": text}

    def with_rule(self, request: Json, rule: str) -> Json:
        instructions = request.get("instructions")
        if request.get("prompt") and not instructions:  # they would take the place of the stored prompt's own
            return request | {"input": [{"role": "developer", "content": rule}, *history.input_items(request)]}
        return request | {"instructions": f"{instructions}\n\n{rule}" if instructions else rule}

    def held_ids(self, request: Json) -> list[str]:
        return history.held_ids(request)

    def rebuild(self, request: Json, earlier: Sequence[Turn], added: Json | None = None) -> Rebuilt:
        return history.rebuild(request, earlier, added)

    def read_start(
        self, read: Callable[[str, Json], Json], held: str, request: Json, response: Json
    ) -> list[Json] | None:
        return history.items_before(history.listed_items(read, held), request, response)

    def after_refusal(self, request: Json, complaint: str) -> Json:
        """Encrypted reasoning is of no use to another model, or under another organisation's key."""
        if _UNREADABLE_REASONING.search(complaint):
            return _without_reasoning(request, lambda _: True)
        return super().after_refusal(request, complaint)

    def for_resend(self, request: Json) -> Json:
        """Reasoning that is only an id points at the provider's store, which a resend does not use."""
        resend = without(request, *_ONE_OFF) | {"store": False}
        return _without_reasoning(resend, lambda item: not (item.get("encrypted_content") or item.get("content")))

    def tools(self, request: Json) -> list[tuple[JsonPath, Json]]:
        return list(_tools(request))

    def tool_schemas(self, request: Json) -> dict[str, Json]:
        named = [tool for _, tool in _tools(request) if tool.get("type") in ("function", "custom")]
        return {str(tool.get("name")): tool.get("parameters") or {} for tool in named}

    def hosted_tools(self, request: Json) -> list[str]:
        hosted = []
        for _, tool in _tools(request):
            kind = str(tool.get("type"))
            is_local_shell = kind == "shell" and (tool.get("environment") or {}).get("type", "local") == "local"
            if not (kind in _HARMLESS_TOOLS or is_local_shell or tool.get("execution") == "client"):
                hosted.append(f"{MCP_SERVER}{tool.get('server_label')}" if kind == "mcp" else kind)
        return hosted

    def assemble(self, events: Iterable[Json]) -> tuple[Json, bool]:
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
        return response, response.get("status") not in (None, *history.UNFINISHED)

    def events(self, response: Json) -> Iterator[Json]:
        return _numbered({"type": f"response.{name}", **fields} for name, fields in _named_events(response))

    def framed(self, events: Iterable[Json], route: str) -> tuple[str, bytes]:
        return SSE, sse_body(events, named=True)

    def fragment_in(self, event: Json) -> Fragment | None:
        if not isinstance(event.get("delta"), str):
            return None
        places = (event.get(key) for key in ("type", "output_index", "content_index", "summary_index"))
        return Fragment(":".join(str(place) for place in places if place is not None), ("delta",))

    def laid_out(self, response: Json, layout: Json) -> list[Json]:
        return list(_numbered(super().laid_out(response, layout)))

    def recognise(self, answer: Json) -> Json | None:
        """A whole response, or one call."""
        if "output" in answer and "choices" not in answer:
            return answer
        return {"output": [answer]} if str(answer.get("type")) in _ARGUMENTS else None

    def with_usage(self, response: Json, usage: Usage) -> Json:
        counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        return response | {"usage": counts | {"total_tokens": usage.tokens}}

    def with_calls(self, response: Json, calls: Sequence[ToolCall]) -> Json:
        asked = [
            {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
            | {"arguments": json.dumps(call.arguments), "status": "completed"}
            for call in calls
        ]
        return response | {"output": [*self._beside_calls(response, "output", "function_call"), *asked]}

    def response_for(self, reply: Reply, model: str) -> Json:
        output: list[Json] = []
        if reply.text or not reply.calls:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            output.append({"type": "message", "id": new_id("msg_"), "role": "assistant", "content": content})
        for call in reply.calls:
            ids = {"type": "function_call", "id": new_id("fc_"), "call_id": call.id or new_id("call_")}
            output.append(ids | {"name": call.name, "arguments": call.malformed or compact(call.arguments)})
        reason = self._odd_ending(reply)
        return {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": 0,
            "model": model,
            **(
                {"status": "incomplete", "incomplete_details": {"reason": reason}}
                if reason
                else {"status": "completed"}
            ),
            "output": [item | {"status": "completed"} for item in output],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }

    def replies(self, response: Json) -> list[Reply]:
        output, status = response.get("output"), field_of(response, "status", "")
        if not isinstance(output, list) or (not output and status in (*history.UNFINISHED, "failed", "cancelled")):
            return []
        texts, calls, refusal = [], [], ""
        for _, item in objects(output):
            if str(item.get("type")) in (*_ARGUMENTS, *_ACTIONS):
                calls.append(_tool_call(item))
            elif item.get("type", "message") == "message":
                refusal = "".join(str(part.get("refusal") or "") for _, part in objects(item.get("content")))
                texts.append(text_of(item.get("content")) or refusal)
        reason = field_of(field_of(response, "incomplete_details", {}), "reason", "") or status or None
        reason = "refusal" if refusal and not calls else reason
        return [Reply(text="".join(texts), calls=tuple(calls), finish_reason=reason)]


def _tools(holder: Json, path: JsonPath = ()) -> Iterator[tuple[JsonPath, Json]]:
    """Those in `tools`, those in its namespaces, and those that items add along the way."""
    for i, tool in objects(holder.get("tools")):
        yield (*path, "tools", i), tool
        yield from _tools(tool, (*path, "tools", i))
    for i, item in objects(holder.get("input")):
        if item.get("type") in ("additional_tools", "tool_search_output"):
            yield from _tools(item, ("input", i))


def _tool_call(item: Json) -> ToolCall:
    kind, call_id = item["type"], None if item.get("call_id") is None else str(item["call_id"])
    if kind in _ACTIONS:
        return ToolCall.parse(kind.removesuffix("_call"), item.get(_ACTIONS[kind]), call_id)
    arguments = item.get("arguments") if kind == "function_call" else {"input": item.get("input")}
    return ToolCall.parse(str(item.get("name") or ""), arguments, call_id)


def _is_from_model(item: Any) -> bool:
    kind = str(item.get("type")) if isinstance(item, dict) else None
    return kind is not None and (item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call"))


def _model_turns(items: list[Any]) -> list[list[int]]:
    """The positions of each unbroken series of the model's own items."""
    series = groupby(range(len(items)), lambda i: _is_from_model(items[i]))
    return [list(positions) for from_model, positions in series if from_model]


def _without_reasoning(request: Json, unwanted: Callable[[Json], bool]) -> Json:
    """The provider knows by an item's id that it had reasoning, so the ids of that turn go too."""
    items = request.get("input")
    if not isinstance(items, list):
        return request
    changed: dict[int, Json | None] = {}
    for turn in _model_turns(items):
        kinds = {i: items[i].get("type", "message") for i in turn}
        # A hosted tool's call cannot do without its id.
        separable = set(kinds.values()) <= {"reasoning", "message", *_ARGUMENTS}
        if separable and any(kind == "reasoning" and unwanted(items[i]) for i, kind in kinds.items()):
            changed |= {i: None if kind == "reasoning" else without(items[i], "id") for i, kind in kinds.items()}
    kept = [changed.get(i, item) for i, item in enumerate(items)]
    return request | {"input": [item for item in kept if item is not None]} if changed else request


def _so_far(item: Json, text: str) -> Json:
    if text and str(item.get("type")) in _ARGUMENTS:
        return item | {_ARGUMENTS[item["type"]]: text}
    return item | {"content": [{"type": "output_text", "text": text, "annotations": []}]} if text else item


def _numbered(events: Iterable[Json]) -> Iterator[Json]:
    return (event | {"sequence_number": number} for number, event in enumerate(events))


def _named_events(response: Json) -> Iterator[tuple[str, Json]]:
    opening: Json = response | {"status": "in_progress", "output": [], "usage": None, "error": None}
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in objects(response.get("output")):
        kind, at = item.get("type"), {"output_index": index, "item_id": item.get("id")}
        key = _ARGUMENTS.get(str(kind))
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


OPENAI_RESPONSES = OpenAIResponses()
