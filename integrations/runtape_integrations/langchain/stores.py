"""Records what a run reads from a LangGraph store, its long-term memory. A replay's writes are kept apart from it."""

from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import Item, PutOp, SearchItem

from runtape_integrations.memory import TapedMemory
from runtape_integrations.values import Arguments, Json
from runtape_sdk import CannotReplay
from runtape_sdk._bundled import plain
from runtape_sdk.integrations import ActiveRun, halt_replay

_POSITIONAL = ("namespace", "key", "value")
_ABSENT = "A read of the graph's store is not on the tape, so it saw the store as it is now."


class StoreReads(TapedMemory):
    def __init__(self, memory: Any, number: int) -> None:
        super().__init__(memory, number)
        self._written: dict[tuple[tuple[str, ...], str], SearchItem | None] = {}
        """What a replay has put, and with None what it has deleted."""

    def _key(self, method: str, args: Arguments, kwargs: Json) -> str:
        return f"langgraph store {self.number} {method} {plain([args, sorted(kwargs.items())])}"

    def answer(self, run: ActiveRun, method: str, args: Arguments, kwargs: Json) -> tuple[Any] | None:
        given = dict(zip(_POSITIONAL, args, strict=False)) | kwargs
        if method == "batch":
            ops = args[0] if args else kwargs["ops"]
            if not isinstance(ops, list | tuple) or any(isinstance(op, PutOp) for op in ops):
                halt_replay(
                    CannotReplay(
                        "The agent was about to write to the graph's store with batch(), which a replay cannot keep "
                        "apart. Use put(), or make the call in a function with @runtape.tool."
                    )
                )
            run.recall(self._key(method, (), {}), _ABSENT)
            return None
        if method in ("put", "delete"):
            namespace, key, value, now = (
                tuple(given["namespace"]),
                str(given["key"]),
                given.get("value"),
                datetime.now(UTC),
            )
            self._written[namespace, key] = None if value is None else SearchItem(namespace, key, value, now, now)
            return (None,)
        if method == "get" and (place := (tuple(given["namespace"]), str(given["key"]))) in self._written:
            return (self._written[place],)
        if (found := run.recall(self._key(method, args, kwargs), _ABSENT)) is None:
            return None
        if method == "search":
            return (self._as_written([SearchItem(**item) for item in found[0]]),)
        return (Item(**found[0]) if method == "get" and found[0] else found[0],)

    def heard(self, run: ActiveRun, method: str, args: Arguments, kwargs: Json, result: Any) -> Any:
        if method == "search" and run.replays_memory:
            prefix, held = tuple(args[0]), {(item.namespace, item.key) for item in result}
            new = (item for place, item in self._written.items() if item and place not in held)
            result = [*self._as_written(result), *(item for item in new if item.namespace[: len(prefix)] == prefix)]
        if method in ("get", "search", "list_namespaces"):
            items = [item.dict() for item in result] if method == "search" else result
            run.keep(self._key(method, args, kwargs), result.dict() if isinstance(result, Item) else items)
        return result

    def _as_written(self, items: list[SearchItem]) -> list[SearchItem]:
        return [found for item in items if (found := self._written.get((item.namespace, item.key), item))]
