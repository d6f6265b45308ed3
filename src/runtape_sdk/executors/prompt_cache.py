"""Follows what a provider's prompt cache holds, and marks the part of each request that will be sent again.

The recording's own marks are replaced, since after an edit they would write entries that nothing reads. An endpoint
that refuses marks gets the recorded form. If several requests in a row fail to read what was written, and none ever
has, the waiting ends, and so do writes that are charged for.
"""

import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import ProviderError
from runtape_sdk.core.reply import Usage
from runtape_sdk.wire.base import new_id
from runtape_sdk.wire.cache_rules import CacheRules
from runtape_sdk.wire.costs import size_of

# Waiting costs a reply's time, so it must save this share of the request. That also bounds how many wait in a row.
_LEAST_SHARE = 1 / 8
# Where a write is free, a request that does not wait loses less, so it waits only for a longer prefix.
_LEAST_AUTOMATIC_TOKENS = 4096
_MOST_MISSES = 4
_REFUSALS = (400, 403, 422)  # Bedrock denies access where a model has no cache
_USUAL_OUTPUT_PRICE = 5.0


class Prices(NamedTuple):
    """What a search needs to plan by price. Each price is in uncached input tokens."""

    tokens: int
    """The input of the whole request."""
    read: float
    """One token read from the provider's cache."""
    write: float
    """One token written to it."""
    output: float
    """One reply."""


class Prompt:
    """One request, as a cache sees it: a row of ever longer prefixes, of which the first is empty."""

    def __init__(self, rules: CacheRules, request: Json, tokens: int, *, again: bool) -> None:
        self.request, self.tokens, self.again = request, tokens, again
        self._rules = rules

    @cached_property
    def _row(self) -> tuple[list[int], list[float], list[int]]:
        blocks = self._rules.blocks(self.request)
        self.places = {end: block.place for end, block in enumerate(blocks, 1) if block.place}
        self.recorded = [end for end, block in enumerate(blocks, 1) if block.place and block.is_marked]
        sizes = [0, *accumulate(size_of({"": block.text}, block.text) for block in blocks)]
        names = accumulate((block.text for block in blocks), lambda name, text: hash((name, text)), initial=0)
        ends = self.places if self._rules.mark else range(1, len(sizes))
        tokens = [self.tokens * size / sizes[-1] for size in sizes]
        return list(names), tokens, [0, *(end for end in ends if tokens[end] >= self._rules.least_tokens)]

    @property
    def names(self) -> list[int]:
        """Equal for equal prefixes."""
        return self._row[0]

    @property
    def ends(self) -> list[int]:
        """The prefixes that an entry could hold, after the empty one."""
        return self._row[2]

    def tokens_to(self, end: int) -> float:
        return self._row[1][end]

    def shared_with(self, other: "Prompt") -> int:
        """The longest entry that could serve both."""
        ours, theirs = self.names, other.names
        differs = bisect_left(range(min(len(ours), len(theirs))), True, key=lambda end: ours[end] != theirs[end])
        return self.ends[bisect_left(self.ends, differs) - 1]


class PromptCache:
    """The entries that one step's reruns have left at the provider, and the samples that are still to be asked for."""

    def __init__(self, rules: CacheRules, note: Callable[[str], None], *, is_ours: bool) -> None:
        """`is_ours` is false for a model of the user's, which gets each request as it is."""
        self.rules, self._note = rules, note
        self._is_on = is_ours
        self._least_saving = rules.least_tokens if rules.mark else _LEAST_AUTOMATIC_TOKENS
        self._group = new_id("runtape-")
        self._used_at: dict[int, float] = {}
        self._expected: dict[Prompt, int] = {}
        self._takes_marks = self._has_hit = False
        self._misses = self._wasted = 0
        self._lock = threading.RLock()

    def prices(self, whole: Usage, price: Callable[[Usage], float | None]) -> Prices:
        """The prices for a request of that usage: the table's, or else the usual ones of the format."""
        tokens = max(1, whole.input_tokens)
        read, write, output = self.rules.read, self.rules.write, _USUAL_OUTPUT_PRICE * whole.output_tokens

        def of(**counts: int) -> float:
            return price(Usage(input_tokens=tokens, **counts)) or 0.0

        if plain := of():
            read, write = of(cached_tokens=tokens) / plain, of(cache_write_tokens=tokens) / plain
            output = (of(output_tokens=whole.output_tokens) / plain - 1) * tokens
        if tokens < self.rules.least_tokens:
            read = write = 1.0
        return Prices(tokens, read, write, output)

    def expect(self, prompt: Prompt, samples: int) -> None:
        with self._lock:
            if samples > 0:
                self._expected[prompt] = samples
            else:
                self._expected.pop(prompt, None)

    def is_worth_waiting(self, prompt: Prompt, other: Prompt) -> bool:
        """Whether one of the two would read much that only the other can write."""
        if not self._is_on or min(prompt.tokens, other.tokens) < self._least_saving:
            return False
        with self._lock:
            return (self._has_hit or self._misses < _MOST_MISSES) and self._gains(prompt, other)

    def at_most(self, prompt: Prompt, count: int, usage: Usage) -> Usage:
        """An estimate, with the whole prompt written if it gets any mark: an entry may be gone when it is wanted."""
        if not self._is_marking(prompt):
            return usage
        written = usage.input_tokens if self._marks(prompt, count) else 0
        return usage.model_copy(update={"cache_write_tokens": written})

    def send(self, prompt: Prompt, count: int, send: Callable[[Json], tuple[Json, int]]) -> tuple[Json, int, list[int]]:
        """Sends the request with its marks. Gives what `send` gives, and the entries for `landed`."""
        if not self._is_marking(prompt):
            is_automatic = self._is_on and not self.rules.mark and prompt.tokens >= self._least_saving
            return *send(prompt.request), prompt.ends[1:] if is_automatic else []
        marks = self._marks(prompt, count)
        try:
            answer = send(self.rules.marked(prompt.request, [prompt.places[end] for end in marks], self._group))
        except ProviderError as error:
            may_be_ours = not self._takes_marks or self.rules.mark in str(error)
            if error.transient or error.status not in _REFUSALS or not may_be_ours:
                raise
            answer = send(prompt.request)  # if this is refused too, the marks were not at fault
            self._is_on = False
            self._note("The provider refused cache marks, so the reruns go without ours, and may cost more.")
            return *answer, []
        self._takes_marks |= bool(marks)
        return *answer, marks

    def landed(self, prompt: Prompt, entries: list[int], samples: int, usage: Usage | None, began: float) -> None:
        """Notes what an answered request has left in the cache, and whether the cache works at all."""
        with self._lock:
            self.expect(prompt, self._expected.get(prompt, 0) - samples)
            if not entries:
                return
            held = self._held(prompt)
            if usage and usage.cached_tokens:
                self._has_hit = True
            elif usage and usage.tokens and held and self._used_at[prompt.names[held]] <= began:
                self._misses += 1
                self._wasted += bool(usage.cache_write_tokens)
            self._used_at |= dict.fromkeys((prompt.names[end] for end in entries), time.monotonic())

    def _is_marking(self, prompt: Prompt) -> bool:
        # Tokens are estimated, so a request just under the least size may still be written at a surcharge.
        return self._is_on and bool(self.rules.mark) and prompt.tokens >= 0.75 * self.rules.least_tokens

    def _held(self, prompt: Prompt) -> int:
        """The longest prefix that the cache should still hold."""
        since = time.monotonic() - self.rules.seconds
        return next((end for end in prompt.ends[::-1] if self._used_at.get(prompt.names[end], since) > since), 0)

    def _gains(self, prompt: Prompt, other: Prompt) -> bool:
        held = max(prompt.tokens_to(self._held(prompt)), other.tokens_to(self._held(other)))
        saving = prompt.tokens_to(prompt.shared_with(other)) - held
        return saving >= max(self._least_saving / 2, _LEAST_SHARE * min(prompt.tokens, other.tokens))

    def _marks(self, prompt: Prompt, count: int) -> list[int]:
        """One mark ends what is written, one finds what is held, and the rest lie between, where they cost nothing."""
        with self._lock:
            if self._wasted >= _MOST_MISSES and not self._has_hit:  # such as behind a gateway with many accounts
                return []
            held = self._held(prompt)
            others = (other for other in self._expected if other is not prompt and self._gains(prompt, other))
            wanted = {prompt.shared_with(other) for other in others}
            if prompt.again or self._expected.get(prompt, 0) > count:
                wanted.add(prompt.ends[-1])
        last, *shared = sorted((end for end in wanted if end > held), reverse=True) or [held]
        if not last:
            return []
        reading = [held] if held and last - held >= self.rules.reach else []
        # The agent's own entries may still be there, if the run is recent.
        recorded = [end for end in prompt.recorded[::-1] if held < end < last and end in prompt.ends][:1]
        marks = list(dict.fromkeys([last, *reading, *shared, *recorded]))[: self.rules.most_marks]
        return sorted(self._with_spares(prompt, held, marks))

    def _with_spares(self, prompt: Prompt, held: int, marks: list[int]) -> list[int]:
        """Halves the longest unmarked stretches of what is written, for later edits that start alike."""
        while len(marks) < self.rules.most_marks:
            spares = []
            for start, end in pairwise(sorted({held, *marks})):
                low, high = prompt.tokens_to(start), prompt.tokens_to(end)
                at = bisect_right(prompt.ends, (low + high) / 2, key=prompt.tokens_to)
                inside = (each for each in prompt.ends[max(0, at - 1) : at + 1] if start < each < end)
                spares += [(min(prompt.tokens_to(each) - low, high - prompt.tokens_to(each)), each) for each in inside]
            if not spares:
                break
            marks = [*marks, max(spares)[1]]
        return marks
