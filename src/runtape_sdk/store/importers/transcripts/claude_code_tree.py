"""Puts the lines of a Claude Code transcript together into messages, each with the one that it follows.

The file is a tree. Each line names its parent, and a model saw only the path that leads to its reply. One reply takes
a line for each block, and each result hangs from the line of its own call, so the path alone would miss the results of
parallel calls. A reply's lines and its results are therefore gathered into one node.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.store.documents import Document
from runtape_sdk.store.importers.transcripts.lines import LineProblems
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.wire.base import field_of, objects

_IN_THE_TREE = ("user", "assistant", "attachment", "system", "progress")
_TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}
BOOKKEEPING = (
    *_TITLES,
    *("agent-color", "agent-name", "agent-setting", "api-request", "api-request-blob", "api-request-shape"),
    *("atis-latch", "attribution-snapshot", "bridge-session", "content-replacement", "cost-state"),
    *("file-history-snapshot", "frame-link", "last-prompt", "mode", "permission-mode", "pr-link", "queue-operation"),
    *("relocated", "session-owner", "speculation-accept", "tag", "task-summary", "tools-used", "worktree-state"),
)


class TreeLine(NamedTuple):
    number: int
    id: str
    parent: str | None
    value: Json
    after_damage: int | None
    """The number of a damaged line that came just before it."""
    after_unknown: bool

    @property
    def message(self) -> Json:
        return field_of(self.value, "message", Json())

    @property
    def blocks(self) -> list[Json]:
        content = self.message.get("content")
        if isinstance(content, str):
            return [{"type": "text", "text": content}]
        return [block for _, block in objects(content)]

    @property
    def is_reply(self) -> bool:
        """Whether a model said it.

        Claude Code also writes messages of its own in the assistant's name, such as an API's error.
        """
        is_own = self.message.get("model") == "<synthetic>" or self.value.get("isApiErrorMessage")
        return self.value.get("type") == "assistant" and not is_own

    @property
    def results(self) -> dict[str, Json]:
        return {str(block.get("tool_use_id")): block for block in self.blocks if block.get("type") == "tool_result"}


@dataclass(eq=False)
class TreeNode:
    """One line, or a reply with its results and the lines between them."""

    lines: list[TreeLine]
    thread: "AgentThread"
    reply: "TreeNode | None" = None
    """The reply that it trails. If more of that reply follows, it becomes a part of it."""
    trailing: list["TreeNode"] = field(default_factory=list)
    is_absorbed: bool = False


@dataclass(eq=False)
class AgentThread:
    """The conversation of one agent."""

    session: str
    agent_id: str | None
    """None for the main agent."""
    nodes: list[TreeNode] = field(default_factory=list)
    open_replies: dict[str, TreeNode] = field(default_factory=dict)
    """By message id, those since the user last spoke. Some gateways use an id more than once."""


class TranscriptTree:
    """The threads in a transcript, and in the files of its subagents."""

    def __init__(self) -> None:
        self.threads: dict[tuple[str, str | None], AgentThread] = {}
        self.nodes: dict[str, TreeNode] = {}
        self.titles: dict[str, str] = {}
        self.previews: dict[str, str] = {}
        """By call id, what the model was given in place of a large result."""
        self._asked: dict[tuple[AgentThread, str], TreeNode] = {}

    def read(self, documents: list[Document], problems: LineProblems, source: str = "") -> None:
        for line in _parents_first(self._lines(documents, problems, source)):
            self._place(line)

    def _lines(self, documents: list[Document], problems: LineProblems, source: str) -> dict[str, TreeLine]:
        lines: dict[str, TreeLine] = {}
        previous, damaged, unknown = None, None, False
        for position, (number, value) in enumerate(documents):
            try:
                kind = value["type"]
                if kind in BOOKKEEPING and "parentUuid" not in value:
                    self._take_note(value)
                    continue
                if kind in ("user", "assistant"):
                    _check(value["message"]["content"])
                    problems.check_time(value)
            except MALFORMED as error:
                problems.damaged(number, value, error)
                damaged = number
                continue
            if kind not in (*_IN_THE_TREE, *BOOKKEEPING):
                problems.unknown(number, kind)
                unknown = True
                if "parentUuid" not in value:
                    continue
            own_id, parent = str(value.get("uuid") or f"{source} {position}"), value.get("parentUuid", previous)
            if own_id not in lines and own_id not in self.nodes:  # a resumed session may write its past again
                lines[own_id] = TreeLine(number, own_id, str(parent) if parent else None, value, damaged, unknown)
                damaged, unknown = None, False
            previous = own_id
        return lines

    def _take_note(self, value: Json) -> None:
        if title := field_of(value, _TITLES.get(value["type"], ""), ""):
            self.titles[str(value.get("sessionId"))] = title
        for _, each in objects(value.get("replacements")):
            if isinstance(each.get("replacement"), str):
                self.previews[str(each.get("toolUseId"))] = each["replacement"]

    def _place(self, line: TreeLine) -> None:
        parent = self.nodes.get(line.parent or "")
        thread, message_id = self._thread_of(line, parent), field_of(line.message, "id", "")
        if line.is_reply:
            node = thread.open_replies.get(message_id)
        else:
            node = next(filter(None, (self._asked.get((thread, call_id)) for call_id in line.results)), None)
        if node:
            for between in node.trailing:
                node.lines += between.lines
                between.is_absorbed, self.nodes[between.lines[0].id] = True, node
            node.trailing = []
            node.lines.append(line)
        else:
            thread.nodes.append(node := TreeNode([line], thread))
            if line.is_reply:
                node.reply = node
                thread.open_replies |= {message_id: node} if message_id else {}
            elif line.value["type"] == "user" and not line.value.get("isMeta"):
                thread.open_replies = {}
            elif parent and parent.reply and parent.thread is thread and not is_boundary(line):
                node.reply = parent.reply
                parent.reply.trailing.append(node)
        if line.is_reply:
            self._asked |= {(thread, str(b.get("id"))): node for b in line.blocks if b.get("type") == "tool_use"}
        self.nodes[line.id] = node

    def _thread_of(self, line: TreeLine, parent: TreeNode | None) -> AgentThread:
        """Finds the line's thread.

        A line belongs with its parent, since a session gets a new id in mid-conversation when it is resumed.
        """
        value = line.value
        if parent is None and is_boundary(line):
            parent = self.nodes.get(str(value.get("logicalParentUuid")))
        agent_id = None
        if value.get("isSidechain"):
            # Older versions do not name a subagent, which is then known by its first line.
            agent_id = str(value.get("agentId") or (parent and parent.thread.agent_id) or line.id)
        key = parent.thread.session if parent else str(value.get("sessionId")), agent_id
        return self.threads.get(key) or self.threads.setdefault(key, AgentThread(*key))


def is_boundary(line: TreeLine) -> bool:
    return line.value.get("subtype") in ("compact_boundary", "microcompact_boundary")


def _check(content: object) -> None:
    if not isinstance(content, str | list):
        raise TypeError("the content is neither text nor a list")
    for block in content if isinstance(content, list) else ():
        if not isinstance(block["text" if block["type"] == "text" else "type"], str):
            raise TypeError("a block has no type, or a text block no text")


def _parents_first(lines: dict[str, TreeLine]) -> Iterator[TreeLine]:
    """The lines in the file's order, except that a result may be written a moment before its call."""
    left = dict(lines)
    for line_id in lines:
        chain = []
        next_id: str | None = line_id
        while next_id is not None and next_id in left:
            chain.append(left.pop(next_id))
            next_id = chain[-1].parent
        yield from reversed(chain)
