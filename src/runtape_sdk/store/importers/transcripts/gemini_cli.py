"""Runs from Gemini CLI's chat recordings: one to a session.

Older versions write a session as one object. Newer ones write a header and then a line for each change: a message,
which is written again when its tools have run, a whole new history, or a rewind.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.run import Run
from runtape_sdk.store.documents import Document
from runtape_sdk.store.importers.history import NO_SYSTEM_PROMPT, Bookmark, History
from runtape_sdk.store.importers.steps import digest
from runtape_sdk.store.importers.supplied import Supplied
from runtape_sdk.store.importers.transcripts.lines import UNKNOWN_LINE, LineProblems, numbered, objects_in, time_of
from runtape_sdk.wire.base import field_of, objects, text_of, without_nulls
from runtape_sdk.wire.gemini import Gemini

WITHOUT_RUNS = "it is a Gemini CLI recording in which no model replied"

_AGENT = "gemini-cli"
_FOR_THE_SCREEN = ("info", "error", "warning")
_COUNTS = {"input": "prompt", "output": "candidates", "cached": "cachedContent", "thoughts": "thoughts"}


def recognises(documents: list[Document]) -> bool:
    return any(_is_header(line) or (line.get("type") == "gemini" and "id" in line) for line in objects_in(documents))


def read(documents: list[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    found = LineProblems(problems)
    sessions = [_GeminiSession(name, lines, supplied, found) for name, lines in _sessions(numbered(documents)).items()]
    return [each.history.run(path, problems, each.metadata) for each in sessions if each.has_replied]


def _is_header(line: Any) -> bool:
    return isinstance(line, dict) and "sessionId" in line and "projectHash" in line


def _sessions(lines: list[Document]) -> dict[str | None, list[Document]]:
    sessions: dict[str | None, list[Document]] = {}
    name = None
    for number, line in lines:
        name = str(line["sessionId"]) if _is_header(line) else name
        entries = field_of(line, "messages", list[Any]()) if _is_header(line) else [line]
        sessions.setdefault(name, []).extend(Document(number, entry) for entry in entries)
    return sessions


def _parts(content: Any) -> list[Json]:
    listed = content if isinstance(content, list) else [content]
    return [{"text": part} if isinstance(part, str) else dict(part) for part in listed if part]


def _answers_in(messages: list[Json]) -> set[str]:
    given = (
        part for message in messages if message.get("type") == "user" for _, part in objects(message.get("content"))
    )
    return {str(field_of(part, "functionResponse", Json()).get("id")) for part in given}


def _contents(message: Json, answered: set[str]) -> Iterator[Json]:
    """A message as the API has it. Then come its calls' results, unless a message of their own holds them."""
    parts, calls = _parts(message["content"]), [call for _, call in objects(message.get("toolCalls"))]
    if not any("functionCall" in part for part in parts):
        parts += [{"functionCall": without_nulls({k: call.get(k) for k in ("id", "name", "args")})} for call in calls]
    if parts:
        yield {"role": "model" if message["type"] == "gemini" else "user", "parts": parts}
    if results := [
        part for call in calls if str(call.get("id")) not in answered for part in _parts(call.get("result"))
    ]:
        yield {"role": "user", "parts": results}


class _GeminiSession:
    def __init__(self, name: str | None, lines: list[Document], supplied: Supplied, problems: LineProblems) -> None:
        run_id = digest(f"{_AGENT} {name or [line.value for line in lines[:3]]}", 32)
        self.history = History(run_id, _AGENT, Gemini.name, supplied, infer_tools=True)
        self.history.approximate(NO_SYSTEM_PROMPT)
        self.metadata, self.has_replied = without_nulls({"session_id": name}), False
        self._problems = problems
        messages = [line for _, line in lines if isinstance(line, dict) and "id" in line]
        self._latest, self._answered = {str(message["id"]): message for message in messages}, _answers_in(messages)
        self._before: dict[str, Bookmark] = {}
        self._asked_ns: int | None = None
        for number, line in lines:
            with problems.reading(number, line, self.history):
                self._read(number, line)

    def _read(self, number: int, line: Json) -> None:
        history, kind = self.history, line.get("type")
        if "$set" in line:
            if (listed := line["$set"].get("messages")) is not None:
                self._replace([message for message in listed if message["type"] not in _FOR_THE_SCREEN])
        elif "$rewindTo" in line:
            if mark := self._before.get(str(line["$rewindTo"])):
                history.rewind(mark)
            else:
                history.lack(f"the message that line {number} rewinds to")
        elif kind in ("user", "gemini"):
            if message := self._latest.pop(str(line["id"]), None):
                self._before[str(line["id"])] = history.bookmark()
                self._message(message)
        elif kind == "error":
            history.agent["error"] = text_of(_parts(line.get("content"))) or "The turn ended with an error."
        elif kind not in _FOR_THE_SCREEN:
            self._problems.unknown(number, kind)
            history.approximate(UNKNOWN_LINE)

    def _replace(self, messages: list[Json]) -> None:
        answered = _answers_in(messages)
        starts, contents = {}, list[Json]()
        for message in messages:
            starts[str(message.get("id"))] = len(contents)
            contents += _contents(message, answered)
        self.history.replace(contents)
        end = self.history.bookmark()
        self._before |= {message_id: end._replace(length=start) for message_id, start in starts.items()}

    def _message(self, message: Json) -> None:
        history, at_ns = self.history, time_of(message)
        contents = list(_contents(message, self._answered))
        history.agent.setdefault("started_ns", at_ns)
        if message["type"] == "gemini":
            said = [content for content in contents if content["role"] == "model"]
            response, model = _response(message, said), field_of(message, "model", "")
            history.reply(said, model=model, response=response, started_ns=self._asked_ns, ended_ns=at_ns)
            history.agent |= {"result": text_of(_parts(message["content"])) or None, "error": None}
            self.has_replied = True
        for content in contents:
            if content["role"] == "user":
                history.add(content, at_ns)
        self._asked_ns = at_ns
        for _, call in objects(message.get("toolCalls")):
            has_ended = bool(call.get("result")) or str(call.get("id")) in self._answered
            history.tool(str(call.get("id")), ended_ns=time_of(call) if has_ended else None, finished=has_ended)
            self._asked_ns = time_of(call) or self._asked_ns


def _response(message: Json, said: list[Json]) -> Json:
    """Makes the response. The summaries of the model's thoughts are in its response, and in no later request."""
    thoughts = [f"{each.get('subject')}: {each.get('description')}" for _, each in objects(message.get("thoughts"))]
    parts = [
        *({"text": text, "thought": True} for text in thoughts),
        *(p for content in said for p in content["parts"]),
    ]
    tokens = field_of(message, "tokens", Json())
    usage = {f"{name}TokenCount": tokens[key] for key, name in _COUNTS.items() if key in tokens}
    return {"candidates": [{"content": {"role": "model", "parts": parts}}]} | (
        {"usageMetadata": usage} if usage else {}
    )
