"""A run as standard GenAI spans with whole messages, which is what other people's tools read."""

from itertools import takewhile
from typing import TYPE_CHECKING, Any

from runtape_sdk.core.conversation import CONVERSATION_ID
from runtape_sdk.core.data import Json, compact
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.version import __version__
from runtape_sdk.store import names
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.calls import LoggedCall
from runtape_sdk.store.importers.dialects import as_text
from runtape_sdk.store.importers.json_strings import parsed
from runtape_sdk.store.importers.model_spans import REQUEST_SETTINGS
from runtape_sdk.store.native import MISSING
from runtape_sdk.store.otlp import finished_span, fits_int64
from runtape_sdk.wire.base import objects
from runtape_sdk.wire.bundled import BundledFormat
from runtape_sdk.wire.converting import as_chat
from runtape_sdk.wire.formats import finish_kind, is_cut_short, wire_of
from runtape_sdk.wire.history import added_before, turns

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import ReadableSpan

# Not the scope of run files, whose requests are packed.
SCOPE = f"{names.SCOPE}.export"
_SETTINGS = {
    **{key: key for key in ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")},
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_tokens"),
}


def genai_span(run: Run, step: Step, resource: "Resource") -> "ReadableSpan":
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope

    attributes = {
        key: value
        for key, value in step.attributes.items()
        if key.startswith(("gen_ai.", "error.")) or key in names.EXPORTED
    }
    attributes[CONVERSATION_ID] = run.conversation
    attributes[names.OPERATION] = names.OPERATIONS[step.kind]
    if step.kind == "model":
        attributes |= _model_attributes(run, step)
    else:
        attributes[names.TOOL_NAME if step.kind == "tool" else names.AGENT_NAME] = step.name
        attributes[names.ARGUMENTS_OF[step.kind]] = compact(step.arguments)
        attributes[names.RESULT_OF[step.kind]] = None if step.result is None else as_text(step.result)
        attributes |= {names.TOOL_CALL_ID: step.call_id, names.MUTATES: step.mutates}
    if step is run.steps[0] and run.metadata:
        attributes[names.METADATA] = compact(run.metadata)
    kept = {key: _encodable(value) for key, value in attributes.items() if value is not None}
    shown = step.model_copy(update={"name": _encodable(step.name), "error": _encodable(step.error)})
    return finished_span(run.id, shown, kept, resource, InstrumentationScope(SCOPE, __version__))


def _encodable(value: Any) -> Any:
    """Protobuf refuses a lone surrogate, whose backslash form is also its JSON escape, and a number past 64 bits."""
    if isinstance(value, list):
        return list(map(_encodable, value))
    if isinstance(value, int) and not fits_int64(value):
        return str(value)
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _whole_request(run: Run, step: Step) -> Any:
    """With the history that the provider held, as far as this run shows it."""
    request = step.arguments
    wire = wire_of(step)
    if wire is None or not isinstance(request, dict) or not wire.held_ids(request):
        return request
    rebuilt = wire.rebuild(request, turns(takewhile(lambda other: other is not step, run.steps)), added_before(step))
    return request if rebuilt.missing or rebuilt.unseen_start else rebuilt.request


def _model_attributes(run: Run, step: Step) -> Json:
    call, request = LoggedCall(), _whole_request(run, step)
    attributes: Json = {names.REQUEST_MODEL: step.name, MISSING: list(step.missing) or None}
    if step.endpoint:
        attributes[names.ENDPOINT] = step.endpoint.model_dump_json(include={"format", "base_url"}, exclude_none=True)
        attributes[names.PROVIDER] = step.attributes.get(names.PROVIDER, step.endpoint.format.partition(".")[0])
    if isinstance(request, dict):
        wire = wire_of(step)  # `take_request` reads only OpenAI's and Anthropic's formats
        call.take_request(request if wire is None or isinstance(wire, BundledFormat) else as_chat(wire, request))
        chat = call.chat()
        if call.system:
            attributes["gen_ai.system_instructions"] = compact(_message(chat.pop(0))["parts"])
        attributes["gen_ai.input.messages"] = compact(list(map(_message, chat)))
        attributes["gen_ai.tool.definitions"] = compact(list(map(_tool, call.tools))) if call.tools else None
        attributes[REQUEST_SETTINGS] = compact(call.settings)
        for key, value in call.settings.items():
            if key in _SETTINGS and isinstance(value, int | float):
                attributes[f"gen_ai.request.{_SETTINGS[key]}"] = value
    if reply := step.reply:
        parts: list[Json] = [{"type": "text", "content": reply.text}] if reply.text else []
        parts += [_call_part(asked.id, asked.name, asked.malformed or asked.arguments) for asked in reply.calls]
        kind = finish_kind(reply)
        reason = reply.finish_reason if kind in ("unfinished", None) else kind
        reason = "tool_call" if reply.calls and not is_cut_short(reply) else reason
        attributes["gen_ai.output.messages"] = compact([{"role": "assistant", "parts": parts, "finish_reason": reason}])
    if step.usage:
        attributes["gen_ai.usage.input_tokens"] = step.usage.input_tokens
        attributes["gen_ai.usage.output_tokens"] = step.usage.output_tokens
        attributes["gen_ai.usage.cache_read.input_tokens"] = step.usage.cached_tokens or None
        attributes["gen_ai.usage.cache_creation.input_tokens"] = step.usage.cache_write_tokens or None
    return attributes


def _tool(tool: Json) -> Json:
    function = providers.function_of(tool)
    return tool if function is None else {"type": "function"} | function


def _message(message: Json) -> Json:
    content = message.get("content")
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": content}]
    elif isinstance(content, str):
        parts = [{"type": "text", "content": content}]
    else:
        parts = [_part(part) for _, part in objects(content)]
    for call in message.get("tool_calls", ()):
        function = call.get("function") or call["custom"]
        parts.append(_call_part(call.get("id"), function.get("name"), function.get("arguments", function.get("input"))))
    return {"role": message["role"], "parts": parts} | ({"name": message["name"]} if "name" in message else {})


def _call_part(call_id: Any, name: Any, arguments: Any) -> Json:
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": parsed(arguments)}


def _part(part: Json) -> Json:
    if part.get("type") == "text":
        return {"type": "text", "content": part.get("text")}
    if (url := providers.image_url(part)) is None:
        return part
    if inline := providers.inline_data(url):
        return {"type": "blob", "modality": "image", "mime_type": inline[0], "content": inline[1]}
    return {"type": "uri", "modality": "image", "uri": url}
