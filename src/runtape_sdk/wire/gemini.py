"""Google's generateContent format, which the Gemini API and Vertex AI speak."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar
from urllib.parse import quote

from pydantic.alias_generators import to_camel, to_snake

from runtape_sdk.core.data import Json, JsonPath, get_at, with_changes
from runtape_sdk.core.reply import Reply, ToolCall, Usage
from runtape_sdk.wire.base import (
    EMPTY,
    MCP_SERVER,
    Exchange,
    FinishKind,
    Rebuilt,
    Role,
    Slot,
    Turn,
    field_of,
    new_id,
    objects,
    part_label,
    tokens_in,
    without,
    without_nulls,
)
from runtape_sdk.wire.framing import SSE, json_objects, sse_body, sse_events
from runtape_sdk.wire.gemini_json import (
    is_content,
    json_schema,
    logged_content,
    object_of,
    spelled,
    value_of,
    with_lists,
)
from runtape_sdk.wire.gemini_stream import StreamedCandidate, array_items, in_chunks
from runtape_sdk.wire.parts import PartsFormat, named_call

UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()
"""What Google takes in place of a thought signature, on a call that its model did not write."""

_ROUTE = r"/(?:models/|(?P<tuned>tunedModels/|endpoints/))(?P<model>[^/]+):(?:g|(?P<stream>streamG))enerateContent$"
_CONFIG = {
    **{name: to_camel(name) for name in ("temperature", "top_p", "top_k", "seed")},
    **{name: to_camel(name) for name in ("frequency_penalty", "presence_penalty")},
    **{"max_tokens": "maxOutputTokens", "stop": "stopSequences", "n": "candidateCount"},
    **{"logprobs": "responseLogprobs", "top_logprobs": "logprobs"},
}
_REASONS: dict[FinishKind, tuple[str, ...]] = {
    "stop": ("STOP",),
    "length": ("MAX_TOKENS",),
    "content_filter": (
        *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "JAILBREAK"),
        *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION", "BLOCKED_REASON_UNSPECIFIED"),
    ),
    "error": (
        *("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"),
        *("MISSING_THOUGHT_SIGNATURE", "OTHER", "IMAGE_OTHER", "NO_IMAGE", "PUP_LIMITED_DISABLED"),
    ),
    "unfinished": ("CONTINUATION",),
}
# Any other kind of tool is taken to run at the provider, so that a new one is refused until it is known.
_HARMLESS_TOOLS = ("function_declarations", "computer_use")
_SIGNATURE = ("thoughtSignature", "thought_signature")
_ABOUT_SIGNATURES = re.compile(r"thought[ _]?signature", re.IGNORECASE)
_CHECKS_SIGNATURES = re.compile(r"gemini-[3-9]")
_STRUCTURED = ("responseMimeType", "responseSchema", "responseJsonSchema", "responseFormat")
_IN_A_CACHE = ("systemInstruction", "tools", "toolConfig")
_IN_A_REQUEST = (*_IN_A_CACHE, "model", "generationConfig", "safetySettings", "cachedContent")
_ADDED_BY_CLIENT = ("sdkHttpResponse", "automaticFunctionCallingHistory", "parsed")
_CHUNKS = "runtapeChunks"
"""Added to a response that was streamed: for each chunk, the position and the length of text of each part in it."""


class Gemini(PartsFormat):
    name = "gemini.generate_content"
    provider = "gcp.gemini"
    path = ":generateContent"
    routes = _ROUTE
    history_field = "contents"
    parts_field = "parts"
    model_role = "model"
    setting_paths: ClassVar[Mapping[str, JsonPath]] = {
        **{name: ("generationConfig", key) for name, key in _CONFIG.items()},
        "tool_choice": ("toolConfig", "functionCallingConfig", "mode"),
        "stream_arguments": ("toolConfig", "functionCallingConfig", "streamFunctionCallArguments"),
        "continuation": ("continuationToken",),
    }
    # A continuation token fetches the rest of an answer. A rerun has none, and so asks for the answer from its start.
    stream_settings = ("stream", "stream_arguments", "continuation")
    response_schema_paths = tuple(
        (outer, inner)
        for outer in ("generationConfig", "generation_config")
        for inner in ("responseSchema", "response_schema", "responseJsonSchema", "response_json_schema")
    )
    finish_reasons: ClassVar[Mapping[str, FinishKind]] = {w: kind for kind, words in _REASONS.items() for w in words}

    def call_in(self, part: Json) -> ToolCall | None:
        call = object_of(part, "functionCall")
        return named_call(call.get("name"), call.get("args"), call.get("id")) if call else None

    def answer_in(self, part: Json) -> ToolCall | None:
        result = object_of(part, "functionResponse")
        return named_call(result.get("name"), None, result.get("id")) if result else None

    def says_something(self, part: Any) -> bool:
        return not (isinstance(part, dict) and (part.get("thought") or part.get("text") == ""))

    def slots(self, request: Json) -> list[Slot]:
        slots, system = self.tool_slots(request), spelled(request, "systemInstruction")
        slots += _part_slots(object_of(request, system), Slot((system,), "system", "system prompt"))
        by_path = {path: e for e in self.exchanges(request) for path in (e.call_path, e.result_path)}
        for i, content in objects(request.get("contents")):
            role: Role = "assistant" if content.get("role") == "model" else "user"
            where = f"(message {i + 1})"
            for j, part in objects(content.get("parts")):
                path: JsonPath = ("contents", i, "parts", j)
                exchange = by_path.get(path)
                if call := object_of(part, key := spelled(part, "functionCall")):
                    label = f"arguments of {call.get('name')} {where}"
                    slot = Slot((*path, key, "args"), "arguments", label, exchange, "json")
                    slots += [slot] if isinstance(call.get("args"), dict) else []
                elif result := object_of(part, key := spelled(part, "functionResponse")):
                    label = f"result of {exchange.call if exchange else result.get('name')} {where}"
                    slot = Slot((*path, key, "response"), "result", label, exchange, "json")
                    slots += [slot] if isinstance(result.get("response"), dict) else []
                    slots += _part_slots(result, Slot((*path, key), "result", label, exchange))
                elif part.get("thought"):
                    slot = Slot((*path, "text"), role, f"reasoning {where}", is_reasoning=True)
                    slots += [slot] if field_of(part, "text", "") and not value_of(part, "thoughtSignature") else []
                else:
                    slots += _slots_of(part, Slot(path, role, part_label(f"{role} {where}", j, content["parts"])))
        return slots

    def without_exchanges(self, request: Json, exchanges: Sequence[Exchange]) -> Json:
        """Of parallel calls only the first is signed, and it may be the one that goes."""
        edited = super().without_exchanges(request, exchanges)
        return self._signed(edited) if self._has_signatures(request) else edited

    def tidy(self, request: Json) -> Json:
        """A result's own parts may only be media, so the text that stands in for one goes."""
        changes: dict[JsonPath, Any] = {}
        for path, part in self.parts(request):
            result = object_of(part, key := spelled(part, "functionResponse"))
            inside = [each for _, each in objects(result.get("parts"))]
            if (media := [each for each in inside if "text" not in each]) != inside:
                changes[*path, key] = without(result, "parts") | ({"parts": media} if media else {})
        system = spelled(request, "systemInstruction")
        texts = objects(object_of(request, system).get("parts"))
        changes |= {(system, "parts", i, "text"): EMPTY for i, part in texts if part.get("text") == ""}
        return self._without_empty_text(super().tidy(with_changes(request, changes) if changes else request))

    def _without_empty_text(self, request: Json) -> Json:
        """Empty text is refused unless it is signed. It goes, or becomes `EMPTY` where a turn has nothing else."""

        def is_empty(part: Json) -> bool:
            return part.get("text") == "" and not value_of(part, "thoughtSignature")

        if not any(is_empty(part) for _, part in self.parts(request)):
            return request
        contents: list[Json] = []
        for turn in self.turns(request):
            messages = [request["contents"][i] for i in turn]
            left = (
                m | {"parts": [part for _, part in objects(m.get("parts")) if not is_empty(part)]} for m in messages
            )
            contents += [each for each in left if each["parts"]] or [messages[0] | {"parts": [{"text": EMPTY}]}]
        return request | {"contents": contents}

    def with_rule(self, request: Json, rule: str) -> Json:
        system = object_of(request, key := spelled(request, "systemInstruction"))
        return request | {key: system | {"parts": [*field_of(system, "parts", []), {"text": rule}]}}

    def with_question(self, request: Json, question: str) -> Json:
        key = spelled(request, "generationConfig")
        config = {name: value for name, value in object_of(request, key).items() if to_camel(name) not in _STRUCTURED}
        turn = {"role": "user", "parts": [{"text": question}]}
        asked = request | {key: config, "contents": [*request["contents"], turn]}
        if not self.tools(request):
            return asked
        return asked | {spelled(request, "toolConfig"): {"functionCallingConfig": {"mode": "NONE"}}}

    def setting_path(self, request: Json, name: str) -> JsonPath:
        path, holder = [], request
        for key in super().setting_path(request, name):
            path.append(spelled(holder, str(key)))
            holder = field_of(holder, path[-1], {})
        return tuple(path)

    def for_resend(self, request: Json) -> Json:
        """Calls that no Gemini model wrote, or whose signatures a log lost, get the stand-in for one."""
        resend = super().for_resend(request)
        needed = self._has_signatures(resend) or _CHECKS_SIGNATURES.search(self.model(resend))
        return self._signed(resend) if needed else resend

    def after_refusal(self, request: Json, complaint: str) -> Json:
        """A signature holds only for the service, and often only for the account and model, that wrote it."""
        if not _ABOUT_SIGNATURES.search(complaint):
            return super().after_refusal(request, complaint)
        bare = {
            i: [without(part, *_SIGNATURE) for _, part in objects(content.get("parts")) if part.get("text") != ""]
            for i, content in objects(request.get("contents"))
            if content.get("role") == "model"
        }
        return self._signed(self.with_parts_kept(request, bare))

    def has_sealed_reasoning(self, request: Json) -> bool:
        return any(value_of(part, "thoughtSignature") not in (None, "", UNSIGNED) for _, part in self.parts(request))

    def _has_signatures(self, request: Json) -> bool:
        return any(value_of(part, "thoughtSignature") for _, part in self.parts(request))

    def _signed(self, request: Json) -> Json:
        """The request with a signature, or the stand-in, on the first call of each turn."""
        changes: dict[JsonPath, Any] = {}
        for turn in self.turns(request):
            parts = ((i, j, part) for i in turn for j, part in objects(request["contents"][i].get("parts")))
            for i, j, part in [each for each in parts if object_of(each[2], "functionCall")][:1]:
                if not value_of(part, "thoughtSignature"):
                    changes["contents", i, "parts", j] = without(part, *_SIGNATURE) | {"thoughtSignature": UNSIGNED}
        return with_changes(request, changes) if changes else request

    def tools(self, request: Json) -> list[tuple[JsonPath, Json]]:
        found: list[tuple[JsonPath, Json]] = []
        for i, tool in objects(request.get("tools")):
            key = spelled(tool, "functionDeclarations")
            found += [(("tools", i, key, j), function) for j, function in objects(tool.get(key))]
        return found

    def tool_schemas(self, request: Json) -> dict[str, Json]:
        return {
            str(tool["name"]): object_of(tool, "parametersJsonSchema") or json_schema(object_of(tool, "parameters"))
            for _, tool in self.tools(request)
            if "name" in tool
        }

    def hosted_tools(self, request: Json) -> list[str]:
        hosted = []
        for _, tool in objects(request.get("tools")):
            for key, value in without_nulls(tool).items():
                if (kind := to_snake(key)) == "mcp_servers":
                    hosted += [f"{MCP_SERVER}{server.get('name')}" for _, server in objects(value)]
                elif kind not in _HARMLESS_TOOLS:
                    hosted.append(kind)
        return hosted

    def replies(self, response: Json) -> list[Reply]:
        """A prompt that was blocked has no candidates, and counts as a reply that a filter ended."""
        replies = []
        for _, candidate in objects(response.get("candidates")):
            parts = [part for _, part in objects(object_of(candidate, "content").get("parts"))]
            text = "".join(field_of(part, "text", "") for part in parts if not part.get("thought"))
            calls = tuple(filter(None, map(self.call_in, parts)))
            reason = field_of(candidate, spelled(candidate, "finishReason"), "")
            replies.append(Reply(text=text, calls=calls, finish_reason=reason or None))
        blocked = value_of(object_of(response, "promptFeedback"), "blockReason")
        return replies or ([Reply(finish_reason=str(blocked))] if blocked else [])

    def response_for(self, reply: Reply, model: str) -> Json:
        parts: list[Json] = [{"text": reply.text}] if reply.text or not reply.calls else []
        content = {"role": "model", "parts": [*parts, *map(_call_part, reply.calls)]}
        candidate = {"content": content, "finishReason": "STOP", "index": 0}
        return {"candidates": [candidate], "modelVersion": model, "responseId": new_id("")}

    def with_calls(self, response: Json, calls: Sequence[ToolCall]) -> Json:
        """The signature moves to the first of the new calls, since it stands for the thinking before them."""
        candidate = next((each for _, each in objects(response.get("candidates"))), {})
        parts = [part for _, part in objects(object_of(candidate, "content").get("parts"))]
        old = [part for part in parts if self.call_in(part)]
        kept = [part for part in parts if part not in old and (old or part.get("thought"))]
        asked = list(map(_call_part, calls))
        if old and asked:
            asked[0] |= {key: old[0][key] for key in _SIGNATURE if key in old[0]}
        content = {"role": "model", "parts": [*kept, *asked]}
        ending = {"content": content, spelled(candidate, "finishReason"): "STOP"}
        return without(response, _CHUNKS) | {"candidates": [candidate | ending]}

    def recognise(self, answer: Json) -> Json | None:
        """A whole response, or a content."""
        if self.replies(answer):
            return without(answer, *_ADDED_BY_CLIENT, *map(to_snake, _ADDED_BY_CLIENT))
        return {"candidates": [{"content": answer}]} if is_content(answer) else None

    def identity(self, response: Json) -> tuple[str, str]:
        return str(value_of(response, "responseId") or ""), str(value_of(response, "modelVersion") or "")

    def with_model(self, response: Json, model: str) -> Json:
        return response | {spelled(response, "modelVersion"): model}

    def usage(self, response: Json) -> Usage | None:
        """Thinking and the results of hosted tools are billed, and are counted apart."""
        if not (usage := object_of(response, "usageMetadata")):
            return None

        def count(*kinds: str) -> int:
            return sum(tokens_in(usage, spelled(usage, f"{kind}TokenCount")) for kind in kinds)

        return Usage(
            input_tokens=count("prompt", "toolUsePrompt"),
            cached_tokens=count("cachedContent"),
            output_tokens=count("candidates", "thoughts"),
        )

    def with_usage(self, response: Json, usage: Usage) -> Json:
        counts = {"promptTokenCount": usage.input_tokens, "candidatesTokenCount": usage.output_tokens}
        counts |= {"cachedContentTokenCount": usage.cached_tokens} if usage.cached_tokens else {}
        return response | {spelled(response, "usageMetadata"): counts | {"totalTokenCount": usage.tokens}}

    def from_http(self, route: str, body: Json) -> Json:
        """The URL has the model and the choice of a stream."""
        if (found := re.search(_ROUTE, route)) is None:
            return with_lists(body)
        moved = {"model": (found["tuned"] or "") + found["model"]} | ({"stream": True} if found["stream"] else {})
        return moved | without(with_lists(body), "model", "stream")

    def to_http(self, request: Json) -> tuple[str, Json]:
        kind, _, model = self.model(request).rpartition("/")
        kind = kind if kind in ("tunedModels", "endpoints") else "models"
        method = "streamGenerateContent?alt=sse" if self.streams(request) else "generateContent"
        return f"/{kind}/{quote(model, safe='@')}:{method}", without(request, "model", "stream")

    def from_log(self, record: Json) -> Json | None:
        """A request's body, the arguments of google-genai's `generate_content`, or a list of contents."""
        contents = record.get("messages", record.get("contents"))
        contents = contents if isinstance(contents, list) else [contents]
        is_call = "model" in record and record.get("contents") and "messages" not in record
        if not is_call and not any(is_content(content) for _, content in objects(contents)):
            return None
        config = {to_camel(key): value for key, value in without_nulls(field_of(record, "config", {})).items()}
        fields = config | {to_camel(key): value for key, value in without_nulls(record).items()}
        request = {key: fields[key] for key in _IN_A_REQUEST if key in fields}
        kept = (*_CONFIG.values(), "thinkingConfig", *_STRUCTURED)
        if settings := {key: config[key] for key in kept if key in config}:
            request["generationConfig"] = settings
        if "systemInstruction" in request:
            request["systemInstruction"] = without(logged_content(request["systemInstruction"]), "role")
        return with_lists(request | {"contents": list(map(logged_content, contents))})

    def with_functions(self, request: Json, functions: Sequence[Json]) -> Json:
        declared = [
            {"parametersJsonSchema" if key == "parameters" else key: value for key, value in function.items()}
            for function in functions
        ]
        return request | {"tools": [{"functionDeclarations": declared}]}

    def response_of(self, turn: Sequence[Json]) -> Json:
        return {"candidates": [{"content": self.message_of(turn)}]}

    def result_of(self, request: Json, exchange: Exchange) -> tuple[Any, bool]:
        """A result must be an object, so clients put any other value under one key."""
        given = object_of(object_of(get_at(request, exchange.result_path), "functionResponse"), "response")
        key = next(iter(given)) if len(given) == 1 else None
        return given[key] if key in ("result", "output", "content", "error") else given, key == "error"

    def image_url(self, attachment: Any) -> str | None:
        media = object_of(attachment, "inlineData") or object_of(attachment, "fileData")
        if not (kind := str(value_of(media, "mimeType"))).startswith("image/"):
            return None
        data = field_of(media, "data", "").replace("-", "+").replace("_", "/")
        return f"data:{kind};base64,{data}" if data else str(value_of(media, "fileUri"))

    def assemble(self, events: Iterable[Json]) -> tuple[Json, bool]:
        response: Json = {}
        candidates: dict[int, StreamedCandidate] = {}
        for event in events:
            response |= without(event, "candidates", "usageMetadata")
            if usage := field_of(event, "usageMetadata", {}):  # totals so far, which on Vertex begin without counts
                response["usageMetadata"] = response.get("usageMetadata", {}) | usage
            for _, chunk in objects(event.get("candidates")):
                candidates.setdefault(field_of(chunk, "index", 0), StreamedCandidate()).add(chunk)
        if candidates:
            response["candidates"] = [candidates[index].done() for index in sorted(candidates)]
        if len(candidates) == 1 and len(chunks := next(iter(candidates.values())).chunks) > 1:
            response[_CHUNKS] = chunks
        replies = self.replies(response)
        return response, bool(replies) and all(reply.finish_reason for reply in replies)

    def events(self, response: Json) -> Iterator[Json]:
        """A recorded stream keeps its chunks, since google-genai's chats make each one a message of the history."""
        answer = without(response, "error", _CHUNKS)
        candidates = [candidate for _, candidate in objects(answer.get("candidates"))]
        if len(candidates) == 1 and (chunks := in_chunks(candidates[0], response.get(_CHUNKS))):
            head = {key: answer[key] for key in ("modelVersion", "responseId", "createTime") if key in answer}
            *contents, last = ({"content": {"role": "model", "parts": parts}} if parts else {} for parts in chunks)
            yield from (head | {"candidates": [content]} for content in contents)
            yield answer | {"candidates": [without(candidates[0], "content") | last]}
        elif answer:
            yield answer
        if response.get("error"):
            yield {"error": response["error"]}

    def read_stream(self, body: bytes) -> Iterator[Json]:
        """Without `alt=sse` the chunks are the items of one array. An error may follow the events as bare JSON."""
        if body.lstrip().startswith(b"["):
            yield from array_items(body.decode(errors="replace").lstrip())
        else:
            yield from sse_events(body)
            yield from json_objects(re.split(rb"\r?\n\r?\n", body.rstrip())[-1:])

    def framed(self, events: Iterable[Json], route: str) -> tuple[str, bytes]:
        if "alt=sse" in route:
            return SSE, sse_body(events)
        return "application/json", json.dumps(list(events)).encode()

    def held_ids(self, request: Json) -> list[str]:
        return [str(name)] if (name := value_of(request, "cachedContent")) else []

    def rebuild(self, request: Json, earlier: Sequence[Turn], added: Json | None = None) -> Rebuilt:
        """A cache is only a name, and cannot be read back. What it was created with is in `added`, as `cache`."""
        if not (held := self.held_ids(request)):
            return Rebuilt(request)
        notes = (field_of(each or {}, "cache", {}) for each in (added, *(turn.added for turn in reversed(earlier))))
        name = held[0].rpartition("/")[2]  # Vertex writes the project as a name or as a number
        created = next((each for each in notes if str(each.get("name")).rpartition("/")[2] == name), None)
        if created is None:
            advice = "create it with google-genai inside the traced function"
            return Rebuilt(request, (f"the content of the cache {held[0]}, which the provider holds ({advice})",))
        created = with_lists(created)
        fields = {key: created[key] for key in (spelled(created, each) for each in _IN_A_CACHE) if key in created}
        contents = [*field_of(created, "contents", []), *field_of(request, "contents", [])]
        return Rebuilt(without(request, spelled(request, "cachedContent")) | fields | {"contents": contents})


def _part_slots(holder: Json, slot: Slot) -> list[Slot]:
    slots = []
    for i, part in objects(holder.get("parts")):
        label = part_label(slot.label, i, holder["parts"])
        slots += _slots_of(part, slot._replace(path=(*slot.path, "parts", i), label=label))
    return slots


def _slots_of(part: Json, slot: Slot) -> list[Slot]:
    """The calls of hosted tools and parts that are not known have no slot, and so are never edited."""
    if field_of(part, "text", ""):
        return [slot._replace(path=(*slot.path, "text"))]
    if field_of(object_of(part, key := spelled(part, "codeExecutionResult")), "output", ""):
        return [slot._replace(path=(*slot.path, key, "output"), role="result")]
    return [slot._replace(form="attachment")] if object_of(part, "inlineData") or object_of(part, "fileData") else []


def _call_part(call: ToolCall) -> Json:
    return {"functionCall": {"name": call.name, "args": call.arguments} | ({"id": call.id} if call.id else {})}


GEMINI = Gemini()
