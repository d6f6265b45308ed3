"""Writes the plainest request of each bundled format: one message from the user, and a limit on the reply."""

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.wire.base import WireFormat, field_of
from runtape_sdk.wire.gemini import GEMINI


def plain_request(wire: WireFormat, model: str, text: str, limit: int, recorded: Json) -> Json:
    """Of a `recorded` request it keeps only the size of the context, where a request sets that."""
    turn = {"role": "user", "content": text}
    match wire.name:
        case "openai.responses":
            return {"model": model, "input": [turn], "max_output_tokens": limit, "store": False}
        case "openai.chat" | "anthropic.messages":
            request: Json = {"messages": [turn]}
        case "ollama.chat":
            window = {key: size for key, size in field_of(recorded, "options", {}).items() if key == "num_ctx"}
            request = {"messages": [turn], "stream": False, "options": window}
        case "bedrock.converse":
            request = {"messages": [turn | {"content": [{"text": text}]}]}
        case _ if wire is GEMINI:
            request = {"contents": [{"role": "user", "parts": [{"text": text}]}]}
        case _:
            raise BadOption(f"No request can be written in the format {wire.name}. Give --base-url and --model.")
    return wire.with_settings(request, {"model": model, "max_tokens": limit})


def with_required_tool(wire: WireFormat, request: Json, name: str, description: str, argument: str) -> Json:
    """The request with one tool that takes one string, for Chat Completions, Gemini or Ollama.

    The model must call it, except on Ollama, which has no way to ask for that.
    """
    schema = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    function = {"name": name, "description": description, "parameters": schema}
    if wire is GEMINI:
        choice = {"functionCallingConfig": {"mode": "ANY"}}
        return request | {"tools": [{"functionDeclarations": [function]}], "toolConfig": choice}
    request = request | {"tools": [{"type": "function", "function": function}]}
    return request if wire.name == "ollama.chat" else request | {"tool_choice": "required"}
