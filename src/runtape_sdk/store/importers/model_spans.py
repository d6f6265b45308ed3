"""The model call in a span. The request itself is taken where it is on record, and else a tracer's account of it."""

import ipaddress
import re
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.reply import Usage
from runtape_sdk.store import names
from runtape_sdk.store.importers import ai_sdk, langchain_dumps, providers
from runtape_sdk.store.importers.calls import LoggedCall
from runtape_sdk.store.importers.conventions import TRUNCATED, first
from runtape_sdk.store.importers.dialects import (
    ANTHROPIC,
    CHAT,
    RESPONSES,
    as_chat,
    as_message,
    as_text,
    gemini_signature,
)
from runtape_sdk.store.importers.json_strings import decoded, is_cut_json, parsed, parsed_object
from runtape_sdk.store.importers.own_formats import call_in_own_format
from runtape_sdk.store.importers.spans import ForeignSpan
from runtape_sdk.store.native import MISSING
from runtape_sdk.wire.base import field_of, objects, tokens_in

REQUEST_SETTINGS = "runtape.request.settings"
"""On the spans that we export: the fields of a request that the conventions have no place for."""

_CUT_SHORT = "the end of {}, which the tracer cut (raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT)"
_REPLY_CUT = "The reply on record may not be whole: the tracer cut it."
_DROPPED = "attributes that the tracer dropped (raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT)"
_CUT_BY_CLIENT = "the start of its content, which the anthropic client cut (raise its max_content_bytes)"
_UNKNOWN_INPUT = "its messages (the input on record is in a form that is not known)"
_JOINED = "its messages, which the tracer joined into one text"
_JOINED_MESSAGES = re.compile(r"(system|developer|user|assistant): ")
_NO_START = "the start of the conversation, which the provider held"
_ADK_REQUEST = "gcp.vertex.agent.llm_request"
_ADK_LEAVES_OUT = "Google ADK leaves inline media and a response schema out of its spans."
_INPUTS = ("gen_ai.input.messages", "langfuse.observation.input", "input.value", "gen_ai.prompt", _ADK_REQUEST)
_OUTPUTS = (
    *("langfuse.observation.output", "output.value", "gen_ai.output", "gen_ai.completion"),
    "gcp.vertex.agent.llm_response",
)
_REPLIES = ("gen_ai.output.messages", *_OUTPUTS)
_WRITTEN_AS_JSON = {
    "gen_ai.system_instructions": "its system prompt",
    "gen_ai.tool.definitions": "its tools' definitions",
    "llm.invocation_parameters": "its settings",
}
# Flattened messages have no place for these.
_REASONING = re.compile(r'thought_?[sS]ignature|"(?:reasoning_content|signature)"')
_MODELS = (
    *(names.REQUEST_MODEL, "llm.request.model_name", "llm.model_name"),
    *("langfuse.observation.model.name", "gen_ai.response.model"),
)
# Langfuse writes these for a request that did not have them, and some models refuse them.
_LANGFUSE_FILLS = {
    "temperature": 1,
    "top_p": 1,
    "max_tokens": float("inf"),
    "frequency_penalty": 0,
    "presence_penalty": 0,
}
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SETTING_TYPES: dict[str, Any] = {
    **dict.fromkeys((*_LANGFUSE_FILLS, *_LIMITS, "top_k", "seed"), int | float),
    **dict.fromkeys(("stop", "stop_sequences"), str | list),
    "parallel_tool_calls": bool,
}
_TOKENS = {
    "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "output_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    "cached_tokens": ("gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"),
}
_LANGFUSE_TOKENS = {
    "input_tokens": ("input", "input_tokens", "prompt_tokens"),
    "output_tokens": ("output", "output_tokens", "completion_tokens"),
}
_PATHS = {"api.groq.com": "/openai/v1", "openrouter.ai": "/api/v1"}


def call_in(span: ForeignSpan) -> LoggedCall:
    attributes = dict(span.attributes)
    for name, event in span.events:
        attributes |= event if name.startswith(("gen_ai.content.", "gen_ai.client.inference.")) else {}
    call = LoggedCall(
        provider=str(first(attributes, names.PROVIDER, "gen_ai.system", "llm.provider", "llm.system") or "")
    )
    call.provider = call.provider.lower()
    is_responses = attributes.get("openai.api.type") == "responses" or call.provider.endswith(".responses")
    if is_responses or span.name == "openai.response":
        call.api = RESPONSES
    _read_settings(call, attributes)
    _read_output(call, attributes, span)
    call.usage, call.response_id = _usage(attributes), first(attributes, "gen_ai.response.id")
    model = call.settings.get("model") or first(attributes, *_MODELS)
    stated = first(attributes, *_INPUTS) or _logfire_input(attributes)
    flat = _unflattened(attributes, "llm.input_messages") or _unflattened(attributes, "gen_ai.prompt")
    is_fuller = bool(flat) and _REASONING.search(as_text(stated)) is not None
    answer = parsed(first(attributes, *_OUTPUTS))
    if (is_fuller or not flat) and (own := call_in_own_format(call, parsed(stated), answer, model)):
        call = own
        call.notes += [_ADK_LEAVES_OUT] if _ADK_REQUEST in attributes else []
    else:
        _read_input(call, parsed(stated), bool(flat) and not is_fuller)
        if not call.messages:
            _read_scattered_input(call, parsed(stated), flat, span)
        if not call.verbatim:
            _mend_account(call)
        _read_address(call, attributes)
    call.settings["model"] = call.settings.get("model") or model
    call.missing += _cut_from(call, attributes, span)
    call.notes += [_REPLY_CUT] if not call.response and any(is_cut_json(attributes.get(k)) for k in _REPLIES) else []
    return call.checked()


def _mend_account(call: LoggedCall) -> None:
    """Puts back what a tracer's account of the messages keeps elsewhere, and marks one that begins midway."""
    if not call.messages:
        return
    call.messages = langchain_dumps.with_tool_roles(call.messages)
    opening = call.messages[0]
    if opening.get("role") not in ("system", "developer"):  # a response of the Responses API repeats the instructions
        stated = field_of(call.response or {}, "instructions", "") or field_of(call.settings, "instructions", "")
        call.system = call.system or stated or None
    if not call.system and any(message.get("tool_calls") for message in as_chat([opening]) if "role" in opening):
        call.missing.append(_NO_START)


def _cut_from(call: LoggedCall, attributes: Json, span: ForeignSpan) -> list[str]:
    lacks = list(map(str, attributes.get(MISSING, ())))
    lacks += [_CUT_BY_CLIENT] if decoded(attributes.get(TRUNCATED)) else []
    if call.verbatim:
        return lacks
    cut = [what for key, what in _WRITTEN_AS_JSON.items() if is_cut_json(attributes.get(key))]
    cut += [_WRITTEN_AS_JSON["gen_ai.tool.definitions"]] * any(
        is_cut_json(tool.get("tool.json_schema")) for tool in _unflattened(attributes, "llm.tools")
    )
    return [*lacks, *(_CUT_SHORT.format(what) for what in cut), *([_DROPPED] if span.dropped else [])]


def _read_settings(call: LoggedCall, attributes: Json) -> None:
    prefix = "gen_ai.request."
    call.settings = {key.removeprefix(prefix): value for key, value in attributes.items() if key.startswith(prefix)}
    call.settings |= parsed_object(attributes.get("llm.invocation_parameters")) | parsed_object(
        attributes.get(REQUEST_SETTINGS)
    )
    stated = _typed(parsed_object(attributes.get("langfuse.observation.model.parameters")))
    call.settings |= {key: parsed(value) for key, value in stated.items() if _LANGFUSE_FILLS.get(key) != value}
    call.settings = _typed(call.settings)
    listed = [parsed(tool.get("tool.json_schema")) for tool in _unflattened(attributes, "llm.tools")]
    sources = (
        *(parsed(attributes.get("gen_ai.tool.definitions")), listed),
        *(_unflattened(attributes, "llm.request.functions"), call.settings.pop("tools", None)),
        _pydantic_ai_tools(parsed_object(attributes.get("model_request_parameters"))),
    )
    call.tools = next(filter(None, ([tool for _, tool in objects(source)] for source in sources)), [])
    call.system = parsed(attributes.get("gen_ai.system_instructions"))


def _typed(settings: Json) -> Json:
    """Decodes the values that a service stored as text, and leaves out a tracer's marks for no value, such as -1."""
    typed = {}
    for key, value in settings.items():
        wanted = _SETTING_TYPES.get(key, object)
        value = value if isinstance(value, wanted) else decoded(value)
        if isinstance(value, wanted) and not (key in _LIMITS and value < 0):
            typed[key] = value
    return typed


def _pydantic_ai_tools(parameters: Json) -> list[Json]:
    listed = [tool for key in ("function_tools", "output_tools") for _, tool in objects(parameters.get(key))]
    keys = {"name": "name", "description": "description", "strict": "strict", "parameters_json_schema": "parameters"}
    return [{ours: tool.get(theirs) for theirs, ours in keys.items()} for tool in listed]


def _read_input(call: LoggedCall, given: Any, prefers_flat: bool) -> None:
    """Takes the messages from the one attribute that holds the whole input."""
    given = langchain_dumps.one_prompt(given)
    if isinstance(given, list):
        # Langfuse's LangChain handler lists the tools among the messages.
        tools = [m["content"] for _, m in objects(given) if _is_listed_tool(m)]
        call.tools = call.tools or tools
        call.take_messages([_plain(m) for m in given if not (isinstance(m, dict) and _is_listed_tool(m))])
    if not isinstance(given, dict):
        return
    plain = given
    if isinstance(listed := langchain_dumps.one_prompt(given.get("messages")), list):
        plain = given | {"messages": list(map(_plain, listed))}
    if "model" in given and _is_request(given) and plain == given:
        call.settings, call.verbatim = {}, True
        call.take_request(given)
    elif _is_request(given) or not prefers_flat:
        call.take_request(plain)


def _plain(entry: Any) -> Any:
    return ai_sdk.plain_message(langchain_dumps.plain_message(entry))


def _read_scattered_input(call: LoggedCall, given: Any, flat: list[Json], span: ForeignSpan) -> None:
    """Takes the messages from flattened attributes or from events, or else takes a bare prompt."""
    prompt = first(given, "prompt", "prompts") if isinstance(given, dict) else given
    prompt = prompt or parsed(span.attributes.get("llm.prompts"))
    prompt = prompt[0] if isinstance(prompt, list) and len(prompt) == 1 else prompt
    if is_cut_json(given):
        call.missing.append(_CUT_SHORT.format("its messages"))
    if flat:
        call.take_messages([_flat_message(entry) for entry in flat])
        listed = (
            key.split(".") for key in span.attributes if key.startswith(("llm.input_messages.", "gen_ai.prompt."))
        )
        call.missing += [_DROPPED] if any(key[2].isdecimal() and int(key[2]) >= len(flat) for key in listed) else []
    elif said := [_event_message(name, event) for name, event in span.events if name.endswith(".message")]:
        call.take_messages(said)
    elif call.missing or not given or (isinstance(given, dict) and given.keys() <= {"model", "stream"}):
        return
    elif isinstance(prompt, str) and _JOINED_MESSAGES.match(prompt):  # OpenLIT's, with no calls and no ids in it
        call.missing.append(_JOINED)
    elif isinstance(prompt, str) and not prompt.lstrip().startswith(("{'", "[{'")):
        call.messages = [{"role": "user", "content": prompt}]
    else:
        call.missing.append(_UNKNOWN_INPUT)


def _is_request(given: Json) -> bool:
    history = given.get("messages", given.get("input"))
    if not isinstance(history, list):
        return isinstance(history, str)
    # An SDK's own objects among the messages may have been written as their repr.
    parts = [part for _, m in objects(history) if isinstance(m.get("content"), list) for part in m["content"]]
    return bool(history) and all(map(as_message, history)) and all(isinstance(part, dict) for part in parts)


def _is_listed_tool(message: Json) -> bool:
    content = message.get("content")
    listed = message.get("role") == "tool" and "tool_call_id" not in message and isinstance(content, dict)
    return listed and bool(parsed_object(content).keys() & {"function", "input_schema", "parameters"})


def _read_output(call: LoggedCall, attributes: Json, span: ForeignSpan) -> None:
    stated = first(attributes, *_OUTPUTS)
    output = parsed(stated)
    flat = _unflattened(attributes, "llm.output_messages") or _unflattened(attributes, "gen_ai.completion")
    choices = [event for name, event in span.events if name == "gen_ai.choice"]
    reasons = parsed(attributes.get("gen_ai.response.finish_reasons"))
    finish = reasons[0] if isinstance(reasons, list) and reasons else None
    call.finish = finish or first(attributes, "llm.finish_reason", "gen_ai.completion.0.finish_reason")
    call.finish = call.finish and str(call.finish).replace("tool-calls", "tool_call")
    logfire = _logfire_output(attributes, call.provider)
    if providers.format_of_response(output):
        call.response = output
    elif isinstance(messages := parsed(attributes.get("gen_ai.output.messages")), list) and messages:
        call.take_output([{"role": "assistant"} | message for _, message in objects(messages)])
    elif flat:
        call.take_output([_flat_message(entry) | {"role": "assistant"} for entry in flat])
    elif choices:
        said = parsed(choices[0].get("message"))
        call.take_output((said if isinstance(said, dict) else {"content": said}) | {"role": "assistant"})
    elif asked := [each for _, each in objects(output) if "tool.name" in each]:
        calls = [{"name": each["tool.name"], "arguments": each.get("tool.args")} for each in asked]
        call.take_output({"role": "assistant", "tool_calls": calls})
    elif generation := langchain_dumps.generation_in(output):
        call.take_output(generation[0])
        call.finish = call.finish or (generation[1] and str(generation[1]))
    elif reply := ai_sdk.reply_in(output):
        call.take_output(reply)
    elif logfire:
        call.take_output(logfire)
    elif said := as_message(_plain(output)):
        call.take_output(said)
        call.finish = call.finish or field_of(said, "stop_reason", "") or None
    elif isinstance(output, list) and any(map(as_message, output)):
        call.take_output(list(map(_plain, output)))
    elif output != {} or _ADK_REQUEST not in attributes:
        call.take_output(stated if stated is None else as_text(stated))


def _logfire_events(attributes: Json) -> list[Json]:
    return [event for _, event in objects(parsed(attributes.get("events")))]


def _logfire_input(attributes: Json) -> Any:
    """The request, or else the list of events that its older instrumentation and Pydantic AI's write."""
    said = [event for event in _logfire_events(attributes) if event.get("event.name") != "gen_ai.choice"]
    messages = [{"tool_call_id": event.get("id")} | event for event in said]
    return messages or attributes.get("request_data")


def _logfire_output(attributes: Json, provider: str) -> Json | None:
    data = parsed_object(attributes.get("response_data"))
    choices = (
        event.get("message") for event in _logfire_events(attributes) if event.get("event.name") == "gen_ai.choice"
    )
    message = data.get("message") or next(choices, None)
    if not isinstance(message, dict):
        text = data.get("combined_chunk_content") or data.get("text")
        return {"role": "assistant", "content": text} if text else None
    if provider != "anthropic" or not data:
        return {"role": "assistant"} | message
    # It writes the arguments of Anthropic's calls as `{"input": ...}`.
    functions = [(call, field_of(call, "function", {})) for _, call in objects(message.get("tool_calls"))]
    inputs = [(call, f, parsed_object(f.get("arguments"))) for call, f in functions]
    calls = [call | {"function": f | {"arguments": given.get("input", given)}} for call, f, given in inputs]
    return {"role": "assistant"} | message | {"tool_calls": calls}


def _unflattened(attributes: Json, prefix: str) -> list[Json]:
    """The objects that were flattened to `prefix.N.key`, in the order of N."""
    found: dict[int, Json] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            number, _, rest = key[len(prefix) + 1 :].partition(".")
            if number.isdecimal():
                found.setdefault(int(number), {})[rest] = value
    return [found[number] for number in sorted(found)]


def _flat_message(entry: Json) -> Json:
    fields = {key.removeprefix("message."): value for key, value in entry.items()}
    message: Json = {key: fields[key] for key in ("role", "content", "name", "tool_call_id") if key in fields}
    # Older OpenLLMetry writes a list of parts as JSON text.
    parts = parsed(message.get("content")) if "role" in entry and entry["role"] != "tool" else None
    if (
        isinstance(parts, list)
        and parts
        and all(
            parsed_object(p).get("type") in ("text", "image_url", "image", "tool_use", "tool_result") for p in parts
        )
    ):
        message["content"] = parts
    parts = list(filter(None, map(_flat_part, _unflattened(fields, "contents"))))
    calls = list(map(_flat_call, _unflattened(fields, "tool_calls")))
    if name := first(fields, "function_call_name", "function_call.name"):
        arguments = first(fields, "function_call_arguments_json", "function_call.arguments")
        message["function_call"] = {"name": name, "arguments": as_text(arguments or {})}
    return message | ({"content": parts} if parts else {}) | ({"tool_calls": calls} if calls else {})


def _flat_part(entry: Json) -> Json | None:
    """Converts a flattened part. A part of no known kind keeps its fields, so that the step is marked."""
    part = {key.removeprefix("message_content."): value for key, value in entry.items()}
    kind = part.get("type", "text")
    if url := first(part, "image.image.url", "image.url"):
        return {"type": "image_url", "image_url": {"url": url}}
    if kind == "text":
        return {"type": "text", "text": part["text"]} if "text" in part else None
    if kind == "reasoning" and "signature" in part:
        return {"type": "thinking", "thinking": part.get("text", ""), "signature": part["signature"]}
    return None if kind == "tool_use" else part  # a call is listed among the message's `tool_calls` too


def _flat_call(entry: Json) -> Json:
    call = {key.removeprefix("tool_call.").removeprefix("function."): value for key, value in entry.items()}
    signature = call.pop("reasoning_signature", None)
    return call | gemini_signature(signature)


def _event_message(name: str, event: Json) -> Json:
    message = {"role": name.split(".")[-2], "content": event.get("content"), "tool_call_id": event.get("id")}
    return message | {"tool_calls": parsed(event.get("tool_calls"))}


def _usage(attributes: Json) -> Usage | None:
    details = parsed_object(attributes.get("langfuse.observation.usage_details"))
    counts = {
        name: first(attributes, *keys) or first(details, *_LANGFUSE_TOKENS.get(name, ()))
        for name, keys in _TOKENS.items()
    }
    numbers = {name: decoded(count) for name, count in counts.items()}
    known = {name: tokens_in(numbers, name) for name, count in numbers.items() if isinstance(count, int | float)}
    return Usage(**known) if known else None


def _read_address(call: LoggedCall, attributes: Json) -> None:
    if ours := parsed_object(attributes.get(names.ENDPOINT)):
        # A call in another format comes back as Chat Completions, which its recorded address does not serve.
        if ours.get("format") in (CHAT, RESPONSES, ANTHROPIC):
            call.api, call.base_url = ours["format"], ours.get("base_url")
    elif url := first(attributes, "gen_ai.openai.api_base", "openai.api_base"):
        call.base_url = str(url)
    elif "://" in (host := str(first(attributes, "server.address") or "")):  # as Microsoft's Agent Framework has it
        call.base_url = host
    elif host.lower() not in ("", "unknown"):
        port = str(attributes.get("server.port") or 443)
        local = port != "443" and ("." not in host or _is_address(host) or port == "80")
        path = "" if call.wire == ANTHROPIC else _PATHS.get(host, "/v1")
        place = (f"[{host}]" if ":" in host else host) + ("" if port in ("80", "443") else f":{port}")
        call.base_url = f"{'http' if local else 'https'}://{place}{path}"
        if host not in ("api.openai.com", "api.anthropic.com", *_PATHS):
            call.notes.append("Only the endpoint's host is on record. If its address is another, pass base_url=.")


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
