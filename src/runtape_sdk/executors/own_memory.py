"""Takes a replayed turn out of an application's own lists and dictionaries again.

No seam sees an agent append to a list. So the containers that its code refers to are copied before the replay, and
those that have since gained the turn's message are put back. Others, such as a cache of clients, are left alone.
"""

import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel

from runtape_sdk.analysis.turns import items_sent, text_in
from runtape_sdk.capture.recording import REAL_RUNS, RealRuns
from runtape_sdk.core.data import one_line, scalars
from runtape_sdk.core.run import Run
from runtape_sdk.core.values import plain

OFF_THE_TAPE = (
    "This agent seems to keep the conversation in memory of its own. A replay puts its lists and dictionaries back, "
    "but what it writes to a database or a file is really written. To prevent that, load and save the conversation "
    "in functions with @runtape.tool."
)
_BESIDE_A_REAL_RUN = "A real run was going on in this process, so the replayed turn was left in the agent's memory."
_ABSENT = object()


class _Copies:
    """Containers as they were before the first of the replays that are going on."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.replays = 0
        self.copies: dict[int, tuple[Any, Any]] = {}
        self.messages: set[str] = set()
        self.real_runs: int | None = None
        """How many real runs had begun, or None if one was going on."""

    def add(self, containers: Sequence[Any], messages: set[str]) -> None:
        if not self.replays:
            self.copies, self.messages, self.real_runs = {}, set(), None if REAL_RUNS else RealRuns.begun
        self.replays += 1
        self.messages |= messages
        for held in (inner for container in containers for inner in _with_values(container)):
            if id(held) not in self.copies:
                self.copies[id(held)] = held, dict(held) if isinstance(held, dict) else list(held)

    def put_back(self) -> bool:
        """False if that would not be safe, since what a real run has added could be lost."""
        self.replays -= 1
        if self.replays:
            return True
        copies, self.copies = self.copies, {}
        if self.real_runs != RealRuns.begun:
            return False
        for held, before in copies.values():
            if isinstance(held, dict):
                self._put_back_values(held, before)
            elif self._has_turn(_added(held, before)):
                held.clear()
                held.extend(before)
        return True

    def _put_back_values(self, held: dict[Any, Any], before: dict[Any, Any]) -> None:
        for key, value in list(held.items()):
            if value is not before.get(key, _ABSENT) and self._has_turn(getattr(value, "__dict__", value)):
                if key in before:
                    held[key] = before[key]
                else:
                    del held[key]

    def _has_turn(self, added: Any) -> bool:
        text = text_in(plain(added))
        return any(re.search(rf"(?<![A-Za-z0-9]){re.escape(each)}(?![A-Za-z0-9])", text) for each in self.messages)


def _added(held: Sequence[Any], before: list[Any]) -> list[Any]:
    known = set(map(id, before))
    return [item for position, item in enumerate(list(held)) if id(item) not in known or position >= len(before)]


def _with_values(container: Any) -> Iterator[Any]:
    """A dictionary may hold thousands of conversations, each as a list or as a framework's object around one."""
    yield container
    for value in list(container.values()) if isinstance(container, dict) else ():
        inner = vars(value).values() if issubclass(type(value), BaseModel) else [value]
        yield from (each for each in inner if type(each) in (list, deque))


_COPIES = _Copies()


@contextmanager
def put_back_after(run: Run, arguments: Any, containers: Sequence[Any], notes: dict[str, str]) -> Iterator[None]:
    with _COPIES.lock:
        _COPIES.add(containers, _messages(run, arguments))
    try:
        yield
    finally:
        with _COPIES.lock:
            if not _COPIES.put_back():
                notes["own memory"] = _BESIDE_A_REAL_RUN


def _messages(run: Run, arguments: Any) -> set[str]:
    """The texts by which the turn is known in memory: the replies, and the user's message as it was or is given."""
    step = next((step for step in run.steps if step.kind == "model" and step.given is not None), None)
    asked = next((item.texts for item in reversed(items_sent(step)) if item.role == "user"), ()) if step else ()
    recorded = run.steps[0].arguments if isinstance(run.steps[0].arguments, dict) else {}
    said = [name for name, value in recorded.items() if any(t and t in " ".join(asked) for t in _texts(value))]
    given = {text for name in said for text in _texts(plain(arguments.get(name))) if text != run.conversation}
    return {*asked, *given, *(one_line(step.reply.text) for step in run.steps if step.reply)} - {""}


def _texts(value: Any) -> list[str]:
    return [one_line(text) for text in scalars(value) if isinstance(text, str)]
