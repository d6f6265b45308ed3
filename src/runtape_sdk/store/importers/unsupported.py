"""Names the formats that are known and not read, and says what to do instead."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.store.documents import Document, lines_of
from runtape_sdk.wire.base import field_of, objects

_FIRST_OBJECTS, _FIRST_BYTES = 50, 4096
_CONVERT = 'Convert it to a list of OpenAI chat messages, such as [{"role": "user", "content": "..."}]'
_RECORD = "Record the agent with @runtape.trace"
_CHAT_ONLY = f"It lacks the system prompt and the tools that the model was given. {_CONVERT}, and add what you know"
_AS_RECORDS = 'Save each call as a line of JSON, {"request": ..., "response": ...}'
_AS_OTLP = "Export the spans as OTLP JSON, for example with the OpenTelemetry Collector's file exporter"
_AS_JSON = "Save the rows as JSON lines, each with its list under `messages`"
_CSV = f"A tracing service's table is read under the column names that the service wrote. {_AS_JSON}"
_NO_PROMPT = "It lacks the prompt, so import the session's own file, in"
_CLOSED = f"It does not show what the model was sent. {_CONVERT}"


class _Unsupported(NamedTuple):
    name: str
    """What the file looks like, with its article."""
    fits: Callable[[Json], object]
    """Whether one of the file's first objects shows it."""
    advice: str


def _has(*keys: str) -> Callable[[Json], bool]:
    return lambda value: all(key in value for key in keys)


def _first_in(holder: Json, key: str) -> list[Json]:
    return [item for _, item in objects(field_of(holder, key, [])[:_FIRST_OBJECTS])]


def _is_or_lists(fits: Callable[[Json], object], *keys: str) -> Callable[[Json], bool]:
    """Fits an object, or one that lists such objects under one of these keys."""
    return lambda value: any(map(fits, [value, *(item for key in keys for item in _first_in(value, key))]))


def _is_openhands(event: Json) -> bool:
    is_event = event.keys() & {"action", "observation"} or str(event.get("kind")).endswith("Event")
    return bool(is_event) and event.get("source") in ("agent", "user", "environment")


def _is_autogen(message: Json) -> bool:
    return "source" in message and "models_usage" in message


def _is_cursor(value: Json) -> bool:
    wrapped = "role" in value and "content" not in value and "content" in field_of(value, "message", {})
    return (wrapped and "role" not in value["message"]) or bool(value.keys() & {"composerId", "bubbleId", "bubbles"})


def _has_part(fits: Callable[[Json], object], key: str = "content") -> Callable[[Json], bool]:
    return _is_or_lists(lambda message: any(map(fits, _first_in(message, key))), "messages")


def _is_claude_output(line: Json) -> bool:
    is_start = line.get("type") == "system" and line.get("subtype") == "init"
    return "session_id" in line and (is_start or "parent_tool_use_id" in line or "num_turns" in line)


def _is_codex_output(line: Json) -> bool:
    is_older = line.keys() == {"id", "msg"} and "type" in field_of(line, "msg", Json())
    return is_older or line.get("type") in ("thread.started", "turn.started", "turn.completed", "item.completed")


def _is_kiro(line: Json) -> bool:
    is_message = line.get("kind") in ("Prompt", "AssistantMessage", "ToolResults")
    return is_message or {"session_id", "session_state"} <= line.keys()


def _is_opencode(line: Json) -> bool:
    """Its parts as they are stored, as it prints them, or as a dump of its database has them."""
    kinds = (line.get("type"), field_of(line, "part", Json()).get("type"))
    return "step-start" in kinds or "callID" in line or {"_role", "type"} <= {*line}


def _is_droid_output(line: Json) -> bool:
    is_message = line.get("type") == "message" and {"role", "text"} <= {*line}
    return (is_message or {"toolName", "parameters"} <= {*line}) and bool(line.keys() & {"session_id", "sessionId"})


def is_iflow(line: Json) -> bool:
    """Its lines look like Claude Code's, but are overlapping views of a stream."""
    reply_id = field_of(field_of(line, "message", Json()), "id", "")
    return field_of(line, "sessionId", "").startswith("session-") and reply_id.startswith("response-")


def _is_grok(line: Json) -> bool:
    return line.get("type") == "user" and bool(line.keys() & {"synthetic_reason", "prompt_index"})


_FORMATS = (
    _Unsupported(
        "the JSON output of Claude Code or its Agent SDK", _is_claude_output, f"{_NO_PROMPT} ~/.claude/projects/"
    ),
    _Unsupported(
        "Claude Code's list of past prompts",
        _has("display", "pastedContents"),
        "Import a session's own file, in ~/.claude/projects/",
    ),
    _Unsupported("the JSON output of Codex CLI", _is_codex_output, f"{_NO_PROMPT} ~/.codex/sessions/"),
    _Unsupported(
        "Codex CLI's list of past prompts",
        lambda line: line.keys() == {"session_id", "ts", "text"},
        "Import a session's own file, in ~/.codex/sessions/",
    ),
    _Unsupported(
        "the JSON output of Gemini CLI",
        lambda line: line.get("type") == "init" and {"session_id", "model"} <= {*line},
        "Import the session's own file, in ~/.gemini/tmp/*/chats/",
    ),
    _Unsupported(
        "a session of GitHub Copilot CLI",
        lambda line: line.get("type") in ("session.start", "assistant.turn_start") and "data" in line,
        _CONVERT,
    ),
    _Unsupported("a transcript of Antigravity", _has("step_index", "source", "type"), _CONVERT),
    _Unsupported("a session of iFlow CLI", is_iflow, _CONVERT),
    _Unsupported(
        "a session of Qwen Code",
        lambda line: {"parentUuid", "sessionId"} <= {*line} and "parts" in field_of(line, "message", Json()),
        _CONVERT,
    ),
    _Unsupported(
        "a session of Kimi Code",
        lambda line: line.get("type") == "metadata" and "protocol_version" in line,
        _CONVERT,
    ),
    _Unsupported("a session of Grok's coding agent", _is_grok, _CONVERT),
    _Unsupported(
        "the JSON output of Factory's Droid", _is_droid_output, "Import the session's own file, in ~/.factory/sessions/"
    ),
    _Unsupported("a session of Kiro CLI", _is_kiro, _CONVERT),
    _Unsupported("a session of OpenCode", _is_opencode, _CONVERT),
    _Unsupported(
        "a session of the Pi coding agent or OpenClaw",
        lambda line: line.get("type") == "session" and {"id", "cwd"} <= {*line},
        _CONVERT,
    ),
    _Unsupported("a ChatGPT data export", _has("mapping", "title"), _CHAT_ONLY),
    _Unsupported("a Claude data export", _has("chat_messages", "uuid"), _CHAT_ONLY),
    _Unsupported("a Google AI Studio prompt", _has("chunkedPrompt"), _CONVERT),
    _Unsupported("an Open WebUI export", lambda value: "history" in field_of(value, "chat", {}), _CONVERT),
    _Unsupported("a LibreChat export", _is_or_lists(_has("isCreatedByUser"), "messages"), _CONVERT),
    _Unsupported("a GitHub Copilot chat export", _has("requests", "responderUsername"), _CLOSED),
    _Unsupported("a Cursor chat", _is_cursor, _CLOSED),
    _Unsupported(
        "the ui_messages.json of Cline or Roo Code",
        lambda value: "ts" in value and value.get("type") in ("say", "ask"),
        "Import the api_conversation_history.json beside it",
    ),
    _Unsupported(
        "an OpenHands trajectory",
        _is_or_lists(_is_openhands, "history", "events"),
        "Set log_completions in its LLM settings, and import the files that it then writes",
    ),
    _Unsupported(
        "a SWE-agent trajectory",
        _has("trajectory", "history", "info"),
        "Its model may have been sent less than the `history`. To import that list anyway, save it by itself",
    ),
    _Unsupported("an ATIF trajectory", lambda value: str(value.get("schema_version")).startswith("ATIF"), _CONVERT),
    _Unsupported("a dump of AutoGen's messages", _is_or_lists(_is_autogen, "messages"), _RECORD),
    _Unsupported("the output of a CrewAI crew", lambda v: "tasks_output" in v or _has("agent", "raw")(v), _RECORD),
    _Unsupported("a dump of Pydantic AI's messages", _has_part(_has("part_kind"), "parts"), _RECORD),
    _Unsupported(
        "a Google ADK session",
        _is_or_lists(lambda event: "author" in event and event.keys() & {"invocationId", "invocation_id"}, "events"),
        f"{_RECORD}, or import its OpenTelemetry spans",
    ),
    _Unsupported(
        "the messages of an OpenAI Assistants thread",
        _is_or_lists(lambda message: message.get("object") == "thread.message", "data"),
        _CHAT_ONLY,
    ),
    _Unsupported(
        "the output of a batch, without its requests",
        lambda value: "custom_id" in value and value.keys() <= {"custom_id", "id", "response", "result", "error"},
        f"Join it with the batch's input by custom_id. {_AS_RECORDS}",
    ),
    _Unsupported("a ShareGPT data set", _is_or_lists(_has("from", "value"), "conversations", "conversation"), _CONVERT),
    _Unsupported("a HAR file", lambda value: "entries" in field_of(value, "log", {}), _AS_RECORDS),
    _Unsupported(
        "a vcrpy cassette", lambda value: any(map(_has("request"), _first_in(value, "interactions"))), _AS_RECORDS
    ),
    _Unsupported("a Helicone export", _is_or_lists(_has("request_body", "response_body"), "data"), _AS_RECORDS),
    _Unsupported("a Weave export", _is_or_lists(_has("op_name", "trace_id"), "calls"), _AS_RECORDS),
    _Unsupported("a Google ADK evaluation set", _has("eval_set_id", "eval_cases"), "Import the trace of a run instead"),
    _Unsupported("a promptfoo result", _has("evalId", "results"), _AS_RECORDS),
    _Unsupported("Zipkin's spans", lambda v: "traceId" in v and v.keys() & {"localEndpoint", "tags"}, _AS_OTLP),
    _Unsupported("OTLP logs or metrics", lambda value: value.keys() & {"resourceLogs", "resourceMetrics"}, _AS_OTLP),
    _Unsupported("a Jupyter notebook", _has("nbformat", "cells"), _RECORD),
)
# By a file's first bytes, for one that is not JSON.
_OTHER_FILES = (
    ("a Parquet file", rb"PAR1", _AS_JSON),
    ("an Arrow file", rb"ARROW1|\xff\xff\xff\xff", _AS_JSON),
    ("an SQLite database", rb"SQLite format 3", _AS_JSON),
    ("a Python pickle", rb"\x80[\x02-\x05]", "Load it in Python, and save its messages with json.dump"),
    ("binary OTLP", rb"(?s).{0,4}\n.*\n\x0cservice\.name", _AS_OTLP),
    ("an Aider chat history", rb"(?s)\s*(# aider chat started|TO LLM \d)", _CLOSED),
)
# The same, for a file in which no JSON was found at all.
_OTHER_TEXTS = (
    ("a chat that Cursor exported", rb"(?s).*_Exported on [^\n]* from Cursor", _CLOSED),
    ("Python's printed form of a list or a dictionary", rb"\s*[\[{\s]*\{\s*'\w+':", "Save it with json.dump"),
    ("a stream of server-sent events", rb"\s*(event|data): ", f"It holds no request. {_AS_RECORDS}"),
    ("a web page", rb"(?i)\s*<(!doctype|html)", "Download the data itself, and not the page that shows it"),
    ("YAML", rb"(---\s*)?(- )?\w+:[^\n]*\n\s*(- )?\w+:\s", "Convert it to JSON"),
    ("a CSV table", rb"(\"?\w[\w .-]{0,60}\"?[,;\t])+\"?\w[\w .-]{0,60}\"?\r?\n[^\n]*[,;\t]", _CSV),
)


def refusal(path: Path, documents: list[Document]) -> str | None:
    """What the file looks like and what to do, if it is in a known format that is not read."""
    values: list[Any] = [value for _, value in lines_of(documents)[:_FIRST_OBJECTS]]
    first = [item for value in values for item in (value[:1] if type(value) is list else [value]) if type(item) is dict]
    found = [(each.name, each.advice) for each in _FORMATS if any(map(each.fits, first))]
    head, by_bytes = _head(path), _OTHER_FILES if first else (*_OTHER_FILES, *_OTHER_TEXTS)
    found += [(name, advice) for name, pattern, advice in by_bytes if re.match(pattern, head)]
    return next((f"looks like {name}, which is not read. {advice}." for name, advice in found), None)


def _head(path: Path) -> bytes:
    if path.is_file():  # a pipe cannot be read twice
        with suppress(OSError), path.open("rb") as file:
            return file.read(_FIRST_BYTES).removeprefix(b"\xef\xbb\xbf")
    return b""
