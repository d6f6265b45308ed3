"""One node of the piece tree: a span of a string, and how the string reads without it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class Node:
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


MARKUP = "markup"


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
