"""Splits a string into a tree, and writes it out again after an edit.

JSON splits into fields and items, and prose into paragraphs, lines and sentences. Markdown and HTML stay in one piece.
Offsets are those of the string as it was sent, so an edit leaves every other character as it was.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from runtape_sdk.core.data import shorten
from runtape_sdk.wire.sentences import sentence_spans, trim

MARKUP = "markup"
_DECODER = json.JSONDecoder(strict=False)
_PUNCTUATION = re.compile(r"[\s,:]*")
_ESCAPE = re.compile(r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\.", re.DOTALL)
_DATA_KEY = re.compile(r"\s|\d{3}|@|.{40}")
_MAX_DEPTH = 24

_PARAGRAPH_BREAK = re.compile(r"\n(?:[ \t\r]*+\n)++")
_LINE_BREAK = re.compile(r"\n")
_MARKUP_LINE = re.compile(r"(?:```+|~~~+)[\w+-]{0,20}|[-=*_|:+ ]{3,}|[\[\]{}(),;]+")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*--)[-|: ]+")
LINE_MARKER = re.compile(r"(?:(?:[-*+•>]|#{1,6}|\d{1,3}[.)])[ \t]+)+(?=\S)")
_CONTINUES = re.compile(r"[a-z](?![\w-]*\s*[:=])")
_TAG = re.compile(r"<(/?)([A-Za-z][\w:-]*+)(\s[^<>]*+)?/?>")
_INLINE_TAGS = frozenset(["a", "b", "i", "u", "em", "strong", "code", "sub", "sup"])
_LONE_TAGS = frozenset(["br", "hr", "img", "meta", "input"])
_WRAPPED_LINE = 40  # a shorter line was not broken to fit a margin


@dataclass(slots=True, eq=False)
class Node:
    """A span of a string, and how the string reads without it."""

    kind: str
    start: int
    end: int
    text: str
    """What the span says, with any JSON escapes undone."""
    children: list["Node"] = field(default_factory=list)
    label: str = ""
    filler: str | None = None
    """What stands in its place when deleting it would break its surroundings."""
    escapes: int = 0
    """How many JSON strings it lies within."""
    quoted: bool = False
    """Whether the span is a JSON string, quotes included."""
    # The rest is set when the node joins a tree.
    parent: "Node | None" = field(default=None, repr=False)
    slot: int = 0
    leaves: range = range(0)
    pinned: bool = False
    """Whether it holds markup, such as a code fence, that must stay when the text around it goes."""

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def group(kind: str, text: str, start: int, end: int, children: list[Node]) -> Node:
    """A node over some children. An only child takes its place, and takes in the marks around it."""
    if len(children) == 1:
        only = children[0]
        only.start, only.end, only.text = start, end, text[start:end]
        return only
    counts: dict[str, int] = {}
    for child in children:
        counts[child.kind] = counts.get(child.kind, 0) + 1
        child.label = child.label or f"{child.kind} {counts[child.kind]}"
    return Node(kind, start, end, text[start:end], children)


def numbered(kind: str, nodes: list[Node]) -> list[Node]:
    """Label nodes by their place, so that a paragraph of one sentence still counts as a paragraph."""
    if len(nodes) > 1:
        for number, node in enumerate(nodes, 1):
            node.label = f"{kind} {number}"
    return nodes


def rewrite(node: Node, source: str, removed: Callable[[Node], int], replaced: dict[Node, str]) -> str | None:
    """The node's span after an edit, or None if it is deleted. `removed` counts the removed leaves under a node."""
    if node in replaced:
        return replaced[node]
    gone = removed(node)
    if not gone and not (replaced and node.children):
        return source[node.start : node.end]
    if gone and gone == len(node.leaves) and not node.pinned:
        return node.filler
    parts = [source[node.start : node.children[0].start]]
    for previous, child in zip([None, *node.children], node.children, strict=False):
        text = rewrite(child, source, removed, replaced)
        if text is not None:
            # A deleted child takes its separator along.
            parts += [source[previous.end : child.start] if previous and len(parts) > 1 else "", text]
    parts.append(source[node.children[-1].end : node.end])
    return "".join(parts)


def split_content(text: str, depth: int = 0) -> Node | None:
    """The tree of a string, or None if it says nothing."""
    start = len(text) - len(text.lstrip())
    if depth < _MAX_DEPTH and text[start : start + 1] in ("{", "[", '"'):
        try:
            _DECODER.decode(text)
        except (ValueError, RecursionError):
            return split_prose(text)
        # A quotation in prose is valid JSON too, so only one with escapes is read as a JSON string.
        if text[start] != '"' or "\\" in text:
            return _value(text, start, "value", depth)
    return split_prose(text)


def escape(text: str, times: int) -> str:
    for _ in range(times):
        text = json.dumps(text, ensure_ascii=False)[1:-1]
    return text


def _value(text: str, start: int, kind: str, depth: int) -> Node:
    """A removed value leaves an empty one of its own type, so that the document keeps its shape."""
    opening = text[start]
    if opening in "{[" and depth < _MAX_DEPTH:
        return _container(text, start, kind, depth)
    value, end = _DECODER.raw_decode(text, start)
    if not isinstance(value, str):
        return Node(MARKUP if value is None else kind, start, end, text[start:end], filler="null")
    inner = split_content(value, depth + 1)
    node = Node(kind if inner else MARKUP, start, end, value, filler='""', quoted=True)
    if inner and inner.children:
        inner.label = "quoted text"
        node.children = [inner] if inner.quoted else inner.children
        _move_into_string(inner, text[start + 1 : end - 1], start + 1)
        if inner.filler is not None:
            node.filler = f'"{inner.filler}"'
    return node


def _container(text: str, start: int, kind: str, depth: int) -> Node:
    is_object = text[start] == "{"
    children: list[Node] = []
    position = _skip(text, start + 1)
    while text[position] not in "}]":
        if is_object:
            key, end = _DECODER.raw_decode(text, position)
            label = f"field {shorten(key, 40)}"
            # A key such as an order number is content. A key such as "status" is the document's shape.
            if _DATA_KEY.search(key):
                blank = f'"key{len(children)}"'
                children.append(Node("key", position, end, key, label=f"name of {label}", filler=blank, quoted=True))
            child = _value(text, _skip(text, end), "field", depth + 1)
            child.label = label
        else:
            child = _value(text, position, "item", depth + 1)
            child.label, child.filler = f"item {len(children) + 1}", None
        children.append(child)
        position = _skip(text, child.end)
    end = position + 1
    return Node(
        kind if children else MARKUP, start, end, text[start:end], children, filler=text[start] + text[position]
    )


def _skip(text: str, position: int) -> int:
    match = _PUNCTUATION.match(text, position)
    return match.end() if match else position


def _move_into_string(tree: Node, literal: str, offset: int) -> None:
    """Turn offsets in a decoded string into offsets in the document that holds its escaped form."""
    positions, widths = [], [0]
    for match in _ESCAPE.finditer(literal):
        positions.append(match.start() - widths[-1])
        widths.append(widths[-1] + len(match[0]) - 1)
    for node in tree.walk():
        node.start += offset + widths[bisect_left(positions, node.start)]
        node.end += offset + widths[bisect_left(positions, node.end)]
        node.escapes += 1
        if node.filler is not None:
            node.filler = escape(node.filler, 1)


def split_prose(text: str) -> Node | None:
    """The tree of a text, or None if it is blank."""
    return _Splitter(text).block(0, len(text))


class _Splitter:
    def __init__(self, text: str) -> None:
        self.text = text
        self.comments = _comments(text)
        self.closed_tags = {tag[2].lower() for tag in _TAG.finditer(text) if tag[1]}

    def block(self, start: int, end: int) -> Node | None:
        paragraphs = [self._paragraph(*span) for span in self._split(_PARAGRAPH_BREAK, start, end)]
        if not paragraphs:
            return None
        return group("text", self.text, paragraphs[0].start, paragraphs[-1].end, numbered("paragraph", paragraphs))

    def _split(self, separator: re.Pattern[str], start: int, end: int) -> list[tuple[int, int]]:
        """Trimmed spans between separators. A comment inside the range is never cut."""
        spans, first = [], start
        for match in separator.finditer(self.text, start, end):
            i = bisect_right(self.comments, (match.start(), 0)) - 1
            if i < 0 or not start <= self.comments[i][0] < match.start() < self.comments[i][1]:
                spans.append(trim(self.text, first, match.start()))
                first = match.end()
        spans.append(trim(self.text, first, end))
        return [span for span in spans if span[0] < span[1]]

    def _paragraph(self, start: int, end: int) -> Node:
        spans: list[tuple[int, int]] = []
        previous = (start, start)
        for span in self._split(_LINE_BREAK, start, end):
            spans.append((spans.pop()[0], span[1]) if self._is_wrapped(previous, span) else span)
            previous = span
        lines = [self._line(*span) for span in spans]
        for i, line in enumerate(lines[:-1]):
            # Without its header a table is no table, so the header leaves blank cells behind.
            if "|" in line.text and _TABLE_RULE.fullmatch(lines[i + 1].text):
                lines[i] = Node("line", line.start, line.end, line.text, filler=re.sub(r"[^|]+", " ", line.text))
        return group("paragraph", self.text, start, end, numbered("line", lines))

    def _is_wrapped(self, line: tuple[int, int], following: tuple[int, int]) -> bool:
        return (
            line[1] - line[0] >= _WRAPPED_LINE
            and self.text[line[1] - 1] not in ".!?:;|>{}"
            and bool(_CONTINUES.match(self.text, *following))
        )

    def _line(self, start: int, end: int) -> Node:
        if _MARKUP_LINE.fullmatch(self.text, start, end):
            return Node(MARKUP, start, end, self.text[start:end])
        if self.text[start] == self.text[end - 1] == "|":
            return Node("line", start, end, self.text[start:end])
        marker = LINE_MARKER.match(self.text, start, end)
        position, parts = marker.end() if marker else start, []
        for i in range(bisect_right(self.comments, (position, 0)), len(self.comments)):
            first, last = self.comments[i]
            if last > end:
                break
            parts += [*self._inline(position, first), self._comment(first, last)]
            position = last
        return group("line", self.text, start, end, parts + self._inline(position, end))

    def _comment(self, start: int, end: int) -> Node:
        inner = self.block(start + len("<!--"), end - len("-->"))
        if inner is None or not inner.children:
            return Node("comment", start, end, self.text[start:end])
        return Node("comment", start, end, self.text[start:end], inner.children)

    def _inline(self, start: int, end: int) -> list[Node]:
        parts = []
        for tag in _TAG.finditer(self.text, start, end):
            name = tag[2].lower()
            if name in _LONE_TAGS or (name in self.closed_tags and name not in _INLINE_TAGS):
                # Attributes can hold text that the model reads, so a tag with any is a piece that leaves a bare tag.
                kind = "tag" if (tag[3] or "").strip(" /") else MARKUP
                parts += [*self._sentences(start, tag.start()), Node(kind, *tag.span(), tag[0], filler=f"<{tag[2]}>")]
                start = tag.end()
        return parts + self._sentences(start, end)

    def _sentences(self, start: int, end: int) -> list[Node]:
        return [Node("sentence", a, b, self.text[a:b]) for a, b in sentence_spans(self.text, start, end)]


def _comments(text: str) -> list[tuple[int, int]]:
    spans, position = [], 0
    while (start := text.find("<!--", position)) >= 0 and (end := text.find("-->", start + 4)) >= 0:
        position = end + len("-->")
        spans.append((start, position))
    return spans
