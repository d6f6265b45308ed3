"""The base of the three bundled formats.

They share more than their vendors do, because gateways, importers and LangChain carry one vendor's headers, cache
marks and finish reasons in another's format.
"""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any, ClassVar

from runtape_sdk.core.data import Json
from runtape_sdk.core.reply import Reply
from runtape_sdk.wire.base import EditItems, FinishKind, Slot, WireFormat, objects, slots_of_parts

ID_FIELDS = ("id", "call_id", "tool_call_id", "tool_use_id")
DECIDED = "decided"
"""Our own finish reason, for a reply that was read only until its check was decided."""
_REASONS: dict[FinishKind, tuple[str, ...]] = {
    "stop": (
        *("stop", "end_turn", "stop_sequence", "completed", "tool_calls", "tool_use", "function_call", DECIDED),
        *("eos", "eos_token", "STOP", "COMPLETE", "TOOL_CALL"),  # Together, TGI, Gemini and Cohere
    ),
    "length": (
        *("length", "max_tokens", "max_output_tokens", "max_messages", "model_length", "MAX_TOKENS"),
        *("model_context_window_exceeded", "reasoning_deadline_exceeded"),
    ),
    "content_filter": ("content_filter", "refusal", "SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"),
    "error": ("error", "abort", "failed", "cancelled", "server_timeout", "schema_enforcement_failed"),
    "unfinished": ("pause_turn", "compaction", "incomplete", "in_progress", "queued", "steered"),
}


class BundledFormat(WireFormat):
    stream_settings = ("stream", "stream_options")
    finish_reasons: ClassVar[Mapping[str, FinishKind]] = {w: kind for kind, words in _REASONS.items() for w in words}
    text_fields = ("content", "text", "refusal", "output_text")
    kept_headers = ("anthropic-version", "anthropic-beta", "openai-beta")
    kept_query = ("api-version",)

    def _odd_ending(self, reply: Reply) -> str | None:
        """A reply's finish reason, unless it is an ordinary one, which each format has its own word for."""
        return None if self.finish_reasons.get(reply.finish_reason or "stop") == "stop" else reply.finish_reason

    def settings(self, request: Json, *names: str) -> Json:
        newer = "max_tokens" in names and (request.get("max_completion_tokens") or request.get("max_output_tokens"))
        return super().settings(request, *names) | ({"max_tokens": newer} if newer else {})

    def writes_cache(self, request: Json) -> bool:
        return '"cache_control":' in json.dumps(request)

    def with_call_edited(self, body: Json, call_id: str | None, skip: int, edit: EditItems) -> Json:
        """A call and its result are items of lists, and carry the call's id. Either may come without the other."""
        seen: Counter[bool] = Counter()

        def walk(part: Any) -> Any:
            if isinstance(part, dict):
                inner = ("messages", "input", "output", "choices", "message", "content", "tool_calls")
                changed = {key: new for key in inner if key in part and (new := walk(part[key])) is not part[key]}
                return part | changed if changed else part
            if not isinstance(part, list):
                return part
            items: list[Any] = []
            for item in part:
                if isinstance(item, dict) and any(item.get(field) == call_id for field in ID_FIELDS):
                    is_result = item.get("role") == "tool" or "tool_use_id" in item or "output" in item
                    items += edit([item]) if seen[is_result] == skip else [item]
                    seen[is_result] += 1
                elif (new := walk(item)) is item or not _is_hollow(new):
                    items.append(new)  # a message that held nothing else goes too
            return part if len(items) == len(part) and all(a is b for a, b in zip(items, part, strict=True)) else items

        return walk(body) if call_id else body

    def _beside_calls(self, response: Json, field: str, call_type: str) -> list[Json]:
        """What stays of a reply that is given other calls: its reasoning, and its text unless it was text alone."""
        dropped = (call_type,) if self.replies(response)[0].calls else (call_type, "text", "message")
        return [item for _, item in objects(response[field]) if item.get("type") not in dropped]


def content_slots(content: Any, slot: Slot) -> list[Slot]:
    """The slots of a string, or of a list of parts as both OpenAI formats have them."""
    return [slot] if isinstance(content, str) else slots_of_parts(content, slot, _part_slots)


def _part_slots(part: Json, slot: Slot) -> list[Slot]:
    key = next((key for key in ("text", "refusal") if isinstance(part.get(key), str)), None)
    return [slot._replace(path=(*slot.path, key), form="text") if key else slot._replace(form="attachment")]


def _is_hollow(item: Any) -> bool:
    return isinstance(item, dict) and "role" in item and not (item.get("content") or item.get("tool_calls"))
