"""Keeps a replay apart from a session of the OpenAI Agents SDK, and gives it the items that the session held."""

import copy
from typing import Any

from runtape_integrations.memory import TapedMemory, routed
from runtape_integrations.values import Arguments, Json
from runtape_sdk.integrations import ActiveRun, Seam

_ABSENT = "The session's items are not on the tape, so the replay began it empty."


class _SessionItems(TapedMemory):
    def __init__(self, memory: Any, number: int) -> None:
        super().__init__(memory, number)
        self._key, self._items = f"agents session {number}", list[Any]()
        self._opened, self._added = False, 0

    def answer(self, run: ActiveRun, method: str, args: Arguments, kwargs: Json) -> tuple[Any]:
        if not self._opened:
            self._opened, self._items = True, (run.recall(self._key, _ABSENT) or ([],))[0]
        if method == "get_items":
            limit = args[0] if args else kwargs.get("limit")
            return (copy.deepcopy(self._items if limit is None else self._items[max(0, len(self._items) - limit) :]),)
        if method == "add_items":
            self._items += copy.deepcopy(args[0] if args else kwargs["items"])
        elif method == "clear_session":
            self._items.clear()
        elif self._items:
            return (self._items.pop(),)
        return (None,)

    def heard(self, run: ActiveRun, method: str, args: Arguments, kwargs: Json, result: Any) -> Any:
        if method == "add_items":
            self._added += len(args[0] if args else kwargs["items"])
        elif method == "get_items" and not self._opened:
            self._opened = True
            run.keep(self._key, result[: max(0, len(result) - self._added)])
        return result


SEAM = Seam(
    "agents.memory.session",
    "SessionABC",
    routed(lambda: _SessionItems, twins=False),
    "the items of Agents SDK sessions",
    methods=("get_items", "add_items", "pop_item", "_pop_item_with_validation", "clear_session"),
)
