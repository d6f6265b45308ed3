"""A string as a tree: JSON fields and items where it is JSON, and prose within and elsewhere.

Offsets are those of the string as it was sent, so an edit leaves every other character as it was.
"""

import json
import re
from bisect import bisect_left

from runtape_sdk.core.data import shorten
from runtape_sdk.wire.node import MARKUP, Node
from runtape_sdk.wire.prose import split_prose

_DECODER = json.JSONDecoder(strict=False)
_PUNCTUATION = re.compile(r"[\s,:]*")
_ESCAPE = re.compile(r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\.", re.DOTALL)
_DATA_KEY = re.compile(r"\s|\d{3}|@|.{40}")
_MAX_DEPTH = 24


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
