"""Writes made-up transcripts in the layouts of Claude Code, Codex CLI and Gemini CLI."""

import json

import runtape_sdk as runtape


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines))
    return path


def load(folder, lines, **options):
    (run,) = runtape.runs(write(folder / "session.jsonl", lines), **options)
    return run


def of_kind(run, kind):
    return [step for step in run.steps if step.kind == kind]


def differs(step):
    """How the step says that its request differs from the one that was sent."""
    return " ".join(step.attributes.get("runtape.approximated", ()))


def text(words):
    return {"type": "text", "text": words}


def use(call_id, name="Bash", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


class ClaudeLog:
    """Each method appends a line and gives its id. A line follows the one above it, unless `after` names another."""

    def __init__(self, prefix="u", **common):
        self.lines, self._prefix, self._last = [], prefix, None
        self._common = {"isSidechain": False, "sessionId": "s1"} | common

    def line(self, kind, after="the last", **fields):
        parent, self._last = self._last if after == "the last" else after, f"{self._prefix}{len(self.lines)}"
        time = f"2026-03-02T10:{len(self.lines) // 60 % 60:02}:{len(self.lines) % 60:02}.000Z"
        own = {"type": kind, "uuid": self._last, "parentUuid": parent, "timestamp": time}
        self.lines.append(own | self._common | fields)
        return self._last

    def user(self, content, **fields):
        return self.line("user", message={"role": "user", "content": content}, **fields)

    def said(self, reply_id, block, model="claude-small", tokens=5, **fields):
        usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": tokens}
        message = {"id": reply_id, "type": "message", "role": "assistant", "model": model, "content": [block]}
        return self.line("assistant", message=message | {"stop_reason": None, "usage": usage}, **fields)

    def result(self, call_id, content, is_error=False, **fields):
        block = {"type": "tool_result", "tool_use_id": call_id, "content": content, "is_error": is_error}
        return self.user([block], **fields)

    def attach(self, kind, **fields):
        return self.line("attachment", attachment={"type": kind} | fields)


def wrapped(kind, **payload):
    return {"timestamp": "2026-03-02T10:00:00.000Z", "type": kind, "payload": payload}


def header(session="s1", **more):
    return wrapped("session_meta", id=session, base_instructions={"text": "You keep a garden's files."}, **more)


def turn(model="gpt-small", **more):
    return wrapped("turn_context", model=model, **more)


def event(kind, **fields):
    return wrapped("event_msg", type=kind, **fields)


def item(kind, **fields):
    return wrapped("response_item", type=kind, **fields)


def message(role, words):
    part = {"type": "output_text" if role == "assistant" else "input_text", "text": words}
    return item("message", role=role, content=[part])


def call(call_id, name="exec_command", **arguments):
    return item("function_call", name=name, call_id=call_id, arguments=json.dumps(arguments))


def output(call_id, words):
    return item("function_call_output", call_id=call_id, output=words)


def count(total, last):
    usage = {"input_tokens": last, "cached_input_tokens": 10, "output_tokens": 5}
    return event("token_count", info={"total_token_usage": {"total_tokens": total}, "last_token_usage": usage})
