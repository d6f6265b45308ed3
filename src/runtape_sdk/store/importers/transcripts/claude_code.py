"""Runs from Claude Code's transcripts: one to a session, with each subagent under the call that began it."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run
from runtape_sdk.store.documents import Document, scan
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.dialects import ANTHROPIC, no_result
from runtape_sdk.store.importers.history import NO_SYSTEM_PROMPT, Bookmark, History
from runtape_sdk.store.importers.steps import digest, lost_line
from runtape_sdk.store.importers.supplied import Supplied
from runtape_sdk.store.importers.transcripts.claude_code_attachments import REWORDED, attached, prompt_settings
from runtape_sdk.store.importers.transcripts.claude_code_tree import BOOKKEEPING, AgentThread, TranscriptTree, TreeLine
from runtape_sdk.store.importers.transcripts.lines import (
    HOSTED_TOOLS,
    NO_START,
    UNKNOWN_LINE,
    UNKNOWN_PART,
    LineProblems,
    numbered,
    objects_in,
    time_of,
)
from runtape_sdk.store.importers.unsupported import is_iflow
from runtape_sdk.wire.base import field_of, objects, text_of, tokens_in, without_nulls

WITHOUT_RUNS = "it is a Claude Code transcript in which no model replied"

_AGENT = "claude-code"
_FILES = "subagent_files"
_SAFE_NAME = re.compile(r"[\w-]{1,100}")
_NO_PROMPT = re.compile(r"<(command-name|local-command-|bash-|task-notification)")
_BLOCKS = (
    *("text", "image", "document", "search_result", "thinking", "redacted_thinking", "tool_use", "tool_result"),
    *("tool_reference", "container_upload"),
)
_CLEARED = "[Old tool result content cleared]"
_MOST_TOKENS = 16384  # for more, the API wants a stream
_UNLINKED = "A line follows one that the file does not hold, so it was put after the line above it."
_NO_SUBAGENT = "The subagent's own transcript was not found beside this one, so its steps are absent."
_METADATA = {"sessionId": "session_id", "version": "version", "cwd": "cwd", "gitBranch": "git_branch"}


def recognises(documents: list[Document]) -> bool:
    return any(map(_is_claude_codes, objects_in(documents))) and not any(map(is_iflow, objects_in(documents)))


def _is_claude_codes(line: Json) -> bool:
    if line.get("type") in ("user", "assistant"):
        return "content" in field_of(line, "message", Json()) and ("sessionId" in line or "parentUuid" in line)
    return line.get("type") in BOOKKEEPING and ("leafUuid" in line or {"messageId", "snapshot"} <= line.keys())


def read(documents: list[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    tree = TranscriptTree()
    tree.read(numbered(documents), LineProblems(problems))
    files = _read_subagents(tree, path, problems)
    sessions: dict[str, list[AgentThread]] = {}
    for thread in tree.threads.values():
        if any(node.lines[0].is_reply for node in thread.nodes):
            sessions.setdefault(thread.session, []).append(thread)
    return [run for threads in sessions.values() for run in _runs(tree, threads, files, path, problems, supplied)]


def subagent_files(run: Run) -> list[Path]:
    """The other files that were read into this run."""
    listed = field_of(run.metadata, _FILES, list[str]())
    return [run.path.parent / str(name) for name in listed] if run.path else []


def _read_subagents(tree: TranscriptTree, path: Path, problems: list[str]) -> list[str]:
    """Adds the subagents' files: those in the session's own folder, and those beside it that a result names."""
    main = [thread for thread in tree.threads.values() if thread.agent_id is None]
    if not main:
        return []
    found: list[Path] = []
    for name in dict.fromkeys([path.name.partition(".")[0], *(thread.session for thread in main)]):
        if _SAFE_NAME.fullmatch(name):
            found += sorted((path.parent / name / "subagents").rglob("agent-*.jsonl"))
    for thread in main:
        named = (_subagent_in(line) for node in thread.nodes for line in node.lines)
        for agent_id in filter(_SAFE_NAME.fullmatch, named):
            found += [folder / f"agent-{agent_id}.jsonl" for folder in (path.parent, path.parent / "subagents")]
    files = []
    for file in filter(Path.is_file, dict.fromkeys(found)):
        try:
            documents, damage = scan(file)
        except UnreadableFile as error:
            problems.append(str(error))
            continue
        problems += [f"{file.name}: {each}" for each in damage]
        files.append(file.relative_to(path.parent).as_posix())
        tree.read(numbered(documents), LineProblems(problems, f"{file.name}: "), files[-1])
    return files


def _subagent_in(line: TreeLine) -> str:
    return field_of(field_of(line.value, "toolUseResult", Json()), "agentId", "")


def _runs(
    tree: TranscriptTree,
    threads: list[AgentThread],
    files: list[str],
    path: Path,
    problems: list[str],
    supplied: Supplied,
) -> Iterator[Run]:
    """The session's run. Where the file has only subagents, each is a run of its own."""
    session = _ClaudeSession(tree, threads)
    for thread in sorted(threads, key=lambda thread: thread.agent_id is not None):
        if thread in session.fed:
            continue
        last = next((n.lines[0].value for n in reversed(thread.nodes) if "sessionId" in n.lines[0].value), Json())
        metadata = {name: last.get(key) for key, name in _METADATA.items()} | {"agent_id": thread.agent_id}
        metadata |= {"title": tree.titles.get(str(last.get("sessionId"))), _FILES: files or None}
        run_id = digest(f"{_AGENT} {last.get('sessionId')} {thread.agent_id} {thread.nodes[0].lines[0].id}", 32)
        name = f"{_AGENT} subagent" if thread.agent_id else _AGENT
        history = History(run_id, name, ANTHROPIC, supplied, infer_tools=session.implied_tools)
        session.feed(thread, history)
        if thread.agent_id is None:
            for other in threads:  # no call is known to have begun these
                if other not in session.fed:
                    session.feed(other, history.child("subagent"))
        yield history.run(path, problems, without_nulls(metadata))


class _ClaudeSession:
    """Finds the subagent that each call began."""

    def __init__(self, tree: TranscriptTree, threads: list[AgentThread]) -> None:
        self.tree = tree
        self.fed: set[AgentThread] = set()
        self.marks: dict[str, Bookmark] = {}
        """By a line's id, the history up to its end."""
        self.loaded_tools: dict[str, None] = {}
        self._by_id = {thread.agent_id: thread for thread in threads if thread.agent_id}
        self._by_prompt: dict[str, deque[AgentThread]] = {}
        claimed = {_subagent_in(line) for thread in threads for node in thread.nodes for line in node.lines}
        for agent_id, thread in self._by_id.items():
            if agent_id not in claimed:
                self._by_prompt.setdefault(text_of(thread.nodes[0].lines[0].blocks), deque()).append(thread)

    def feed(self, thread: AgentThread, history: History) -> None:
        self.fed.add(thread)
        _ClaudeAgent(self, thread, history).feed()

    def implied_tools(self, calls: Sequence[ToolCall]) -> list[Json]:
        """Bare definitions of the tools that were called or loaded.

        The API refuses a history that loads a tool which the request does not define.
        """
        return providers.tools_implied_by([*calls, *(ToolCall(name=name) for name in self.loaded_tools)])

    def begin_subagent(self, history: History, call: Json, result: TreeLine | None) -> None:
        """Feeds the subagent that a call began.

        A result names its subagent. Without that, as when it was stopped, its first message is the call's prompt.
        """
        arguments, call_id = field_of(call, "input", Json()), str(call.get("id"))
        agent_id = _subagent_in(result) if result else ""
        alike = self._by_prompt.get(field_of(arguments, "prompt", "")) if "prompt" in arguments else None
        thread = self._by_id.get(agent_id) or (alike.popleft() if alike else None)
        if thread and thread not in self.fed:
            self.feed(thread, history.child(field_of(arguments, "subagent_type", "") or "subagent", call_id))
        elif agent_id and not thread:
            history.tool(call_id, notes=(_NO_SUBAGENT,))


class _ClaudeAgent:
    """Feeds one thread to its history."""

    def __init__(self, session: _ClaudeSession, thread: AgentThread, history: History) -> None:
        self._session, self._history, self._marks = session, history, session.marks
        self._nodes = [node.lines for node in thread.nodes if not node.is_absorbed]
        self._start = history.bookmark()
        self._lengths: dict[str, int] = {}
        self._preserved: Json = {}
        self._asked_ns: int | None = None

    def feed(self) -> None:
        history = self._history
        self._configure()
        for lines in self._nodes:
            self._go_to(lines[0])
            self._lengths |= {line.id: history.bookmark().length for line in lines}
            if lines[0].is_reply:
                self._reply(lines)
            else:
                self._line(lines[0])
            self._asked_ns = time_of(lines[-1].value) or self._asked_ns
            if lines[0].id == self._preserved.get("anchorUuid"):
                self._put_back_preserved()
            self._marks |= dict.fromkeys((line.id for line in lines), history.bookmark())

    def _configure(self) -> None:
        lines = [line for node in self._nodes for line in node]
        first: Json = {}
        for line in reversed(lines):  # a snapshot may be written after the first call that it holds for
            first |= prompt_settings(line.value)
        self._history.configure(first)
        if "system" not in first:
            self._history.approximate(NO_SYSTEM_PROMPT)
        longest = max(tokens_in(field_of(line.message, "usage", Json()), "output_tokens") for line in lines)
        if 2 * longest > providers.USUAL_MAX_TOKENS:
            self._history.configure({"max_tokens": _MOST_TOKENS})
            self._history.note(f"The record has no max_tokens. Its replies are long, so reruns ask for {_MOST_TOKENS}.")

    def _go_to(self, line: TreeLine) -> None:
        """Sets the history to what came before this line."""
        history = self._history
        if line.value.get("subtype") == "compact_boundary":
            history.replace([])
            self._preserved = field_of(field_of(line.value, "compactMetadata", Json()), "preservedSegment", Json())
        elif line.parent is None:
            history.rewind(self._start)
        elif line.parent in self._marks:
            history.rewind(self._marks[line.parent])
        elif not history.bookmark().length and not line.after_damage:
            history.lack(NO_START)
        self._mark_gap(line)

    def _mark_gap(self, line: TreeLine) -> None:
        if line.after_unknown:
            self._history.approximate(UNKNOWN_LINE)
        is_unlinked = line.parent is not None and line.parent not in self._session.tree.nodes
        if line.after_damage and (is_unlinked or "parentUuid" not in line.value):
            self._history.lack(lost_line(line.after_damage))
        elif is_unlinked and self._history.bookmark().length:
            self._history.approximate(_UNLINKED)

    def _line(self, line: TreeLine) -> None:
        value, history = line.value, self._history
        kind, subtype, at_ns = value["type"], value.get("subtype"), time_of(value)
        if value.get("isApiErrorMessage"):
            history.agent["error"] = text_of(line.blocks) or "The API answered with an error."
        elif kind in ("user", "assistant"):
            content = line.message["content"]
            self._add(kind, self._sendable(line.blocks) if isinstance(content, list) else content.strip() and content)
            if kind == "user" and not value.get("isMeta") and not _NO_PROMPT.match(words := text_of(content)):
                history.agent.setdefault("given", {"prompt": words})  # a listing would show the last attachment
        elif kind == "attachment":
            blocks, is_exact = attached(value)
            history.configure(prompt_settings(value))
            self._add("user", blocks)
            if blocks and not is_exact:
                history.approximate(REWORDED)
        elif subtype == "local_command":
            self._add("user", field_of(value, "content", "").strip())
        elif subtype == "microcompact_boundary":
            self._clear_results(field_of(value, "microcompactMetadata", Json()))
        history.agent.setdefault("started_ns", at_ns)

    def _add(self, role: str, content: str | list[Json]) -> None:
        if content:
            self._history.add({"role": role, "content": content})

    def _sendable(self, blocks: list[Json]) -> list[Json]:
        """The blocks less empty text, which the API writes and does not take back."""
        for block in blocks:
            for part in (block, *(part for _, part in objects(block.get("content")))):
                if part.get("type") == "tool_reference":
                    self._session.loaded_tools[str(part.get("tool_name"))] = None
            if block["type"].endswith(("_tool_use", "_tool_result")):
                self._history.approximate(HOSTED_TOOLS)
            elif block["type"] not in _BLOCKS:
                self._history.approximate(UNKNOWN_PART.format(kind=block["type"]))
        return [block for block in blocks if block["type"] != "text" or block["text"].strip()]

    def _reply(self, lines: list[TreeLine]) -> None:
        history = self._history
        own = [line for line in lines if line.is_reply]
        said = [block for line in own for block in line.blocks]
        # Each line repeats the reply's usage as it stood then, so the last one has the whole count.
        response: Json = {key: value for line in own for key, value in without_nulls(line.message).items()}
        response = {"stop_reason": None} | response | {"content": said}
        before = history.bookmark()
        is_unasked = before.length and before.messages[before.length - 1]["role"] == "assistant" and not before.gaps
        if not before.length and not before.gaps:
            history.lack(NO_START)
        if effort := field_of(own[0].value, "effort", ""):
            history.configure({"output_config": {"effort": effort}})
        kept = self._sendable(said)
        # A reply that broke off while the model was thinking is in no later request.
        is_sent_back = any(block["type"] not in ("thinking", "redacted_thinking") for block in kept)
        history.reply(
            [{"role": "assistant", "content": kept}] if is_sent_back else [],
            model=field_of(response, "model", ""),
            response=response,
            started_ns=self._asked_ns,
            ended_ns=time_of(own[-1].value),
            missing=["the message that it answers, which the file does not hold"] if is_unasked else [],
        )
        history.agent |= {"result": text_of(said) or None, "error": None}
        self._results([block for block in said if block["type"] == "tool_use"], lines)
        for line in lines[1:]:
            self._mark_gap(line)
            if line.results:
                self._add("user", self._sendable([block for block in line.blocks if block["type"] != "tool_result"]))
            elif not line.is_reply:
                self._line(line)

    def _results(self, calls: list[Json], lines: list[TreeLine]) -> None:
        """Adds the results as one message, as the API wants them."""
        history, previews = self._history, self._session.tree.previews
        answers = {call_id: (line, block) for line in lines for call_id, block in line.results.items()}
        given = [b | {"content": previews[i]} if i in previews else b for i, (_, b) in answers.items()]
        self._add("user", self._sendable(given))
        for call in calls:
            call_id = str(call.get("id"))
            line, block = answers.get(call_id, (None, Json()))
            whole = text_of(block.get("content")) if call_id in previews else None
            history.tool(call_id, result=whole, ended_ns=time_of(line.value) if line else None, finished=bool(line))
            if line is None:
                history.lack(no_result(call.get("name")))
            self._session.begin_subagent(history, call, line)

    def _clear_results(self, about: Json) -> None:
        cleared = set(map(str, field_of(about, "compactedToolIds", list[str]())))

        def left(block: Json) -> Json:
            return block | {"content": _CLEARED} if str(block.get("tool_use_id")) in cleared else block

        mark = self._history.bookmark()
        messages = mark.messages[: mark.length]
        self._replace(
            [m | {"content": list(map(left, m["content"]))} if objects(m["content"]) else m for m in messages]
        )
        if about.get("clearedAttachmentUUIDs"):
            self._history.approximate("Some attachments had been cleared from the history, and reruns still get them.")

    def _put_back_preserved(self) -> None:
        """Adds the messages that a compaction kept.

        A compaction may keep some messages whole. They are not written again, and its boundary points to them.
        """
        head, tail = str(self._preserved.get("headUuid")), str(self._preserved.get("tailUuid"))
        self._preserved = {}
        if head not in self._lengths or tail not in self._marks:
            self._history.lack("the messages that a compaction kept, which the file does not hold")
            return
        now, then = self._history.bookmark(), self._marks[tail]
        self._replace([*now.messages[: now.length], *then.messages[self._lengths[head] : then.length]])
        self._marks[tail] = self._history.bookmark()

    def _replace(self, messages: list[Json]) -> None:
        """Replaces the history with an edit of itself, which lacks what it lacked."""
        gaps = self._history.bookmark().gaps
        self._history.replace(messages)
        for gap in gaps:
            self._history.lack(gap)
