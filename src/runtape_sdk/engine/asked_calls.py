"""The tool calls that the model has asked for in a replay, and the agent has not yet made."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from runtape_sdk.core.matching import value_key
from runtape_sdk.core.reply import ToolCall


class AskedCalls:
    """Indexed by value, since calls pile up here when an agent changes or ignores what it was asked."""

    def __init__(self) -> None:
        self._counts: defaultdict[str, dict[frozenset[str], Counter[Hashable]]] = defaultdict(dict)

    def add(self, calls: Iterable[ToolCall]) -> None:
        for call in calls:
            self._counts[call.name].setdefault(frozenset(call.arguments), Counter())[value_key(call.arguments)] += 1

    def holds(self, name: str, arguments: Any, *, take: bool = False) -> bool:
        """The agent may add arguments of its own."""
        given = arguments if isinstance(arguments, dict) else {}
        for names, counts in self._counts[name].items():
            if counts[key := value_key({each: given.get(each) for each in names})]:
                counts[key] -= take
                return True
        return False
