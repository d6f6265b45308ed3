"""The logs of coding agents that are known and not read: each one's name, how a line shows it, and what to do."""

from collections.abc import Callable

from runtape_sdk.core.data import Json
from runtape_sdk.wire.base import field_of

_CONVERT = "Convert it to a list of OpenAI chat messages, with a reply's calls in `tool_calls`"


def _instead(where: str) -> str:
    return f"It lacks the prompt, so import the session's own file, in {where}"


def _is_claude_output(line: Json) -> bool:
    is_start = line.get("type") == "system" and line.get("subtype") == "init"
    return "session_id" in line and (is_start or "parent_tool_use_id" in line or "num_turns" in line)


def _is_codex_output(line: Json) -> bool:
    is_older = line.keys() == {"id", "msg"} and "type" in field_of(line, "msg", Json())
    return is_older or line.get("type") in ("thread.started", "turn.started", "turn.completed", "item.completed")


def _is_kiro(line: Json) -> bool:
    return line.get("kind") in ("Prompt", "AssistantMessage", "ToolResults") or {"session_id", "session_state"} <= {
        *line
    }


def _is_opencode(line: Json) -> bool:
    """Its parts as they are stored, as it prints them, or as a dump of its database has them."""
    kinds = (line.get("type"), field_of(line, "part", Json()).get("type"))
    return "step-start" in kinds or "callID" in line or {"_role", "type"} <= {*line}


def _is_droid_output(line: Json) -> bool:
    is_message = line.get("type") == "message" and {"role", "text"} <= {*line}
    return (is_message or {"toolName", "parameters"} <= {*line}) and bool(line.keys() & {"session_id", "sessionId"})


def _is_grok(line: Json) -> bool:
    return line.get("type") == "user" and bool(line.keys() & {"synthetic_reason", "prompt_index"})


UNREAD: tuple[tuple[str, Callable[[Json], bool], str], ...] = (
    ("the JSON output of Claude Code or its Agent SDK", _is_claude_output, _instead("~/.claude/projects/")),
    (
        "Claude Code's list of past prompts",
        lambda line: {"display", "pastedContents"} <= {*line},
        "Import a session's own file, in ~/.claude/projects/",
    ),
    ("the JSON output of Codex CLI", _is_codex_output, _instead("~/.codex/sessions/")),
    (
        "Codex CLI's list of past prompts",
        lambda line: line.keys() == {"session_id", "ts", "text"},
        "Import a session's own file, in ~/.codex/sessions/",
    ),
    (
        "the JSON output of Gemini CLI",
        lambda line: line.get("type") == "init" and {"session_id", "model"} <= {*line},
        "Import the session's own file, in ~/.gemini/tmp/*/chats/",
    ),
    (
        "a session of GitHub Copilot CLI",
        lambda line: line.get("type") in ("session.start", "assistant.turn_start") and "data" in line,
        _CONVERT,
    ),
    ("a transcript of Antigravity", lambda line: {"step_index", "source", "type"} <= {*line}, _CONVERT),
    (
        "a session of Qwen Code",
        lambda line: {"parentUuid", "sessionId"} <= {*line} and "parts" in field_of(line, "message", Json()),
        _CONVERT,
    ),
    (
        "a session of Kimi Code",
        lambda line: line.get("type") == "metadata" and "protocol_version" in line,
        _CONVERT,
    ),
    ("a session of Grok's coding agent", _is_grok, _CONVERT),
    ("the JSON output of Factory's Droid", _is_droid_output, "Import the session's own file, in ~/.factory/sessions/"),
    ("a session of Kiro CLI", _is_kiro, _CONVERT),
    ("a session of OpenCode", _is_opencode, _CONVERT),
    (
        "a session of the Pi coding agent or OpenClaw",
        lambda line: line.get("type") == "session" and {"id", "cwd"} <= {*line},
        _CONVERT,
    ),
)
