"""Notices when reruns are not what they seem: copies from a gateway's cache, answers to a truncated prompt, answers of
another host or model version than the recorded one, and answers without the thinking that the recorded one had.

Where the provider allows it, later requests work around the fault, and the answer that showed it is not used. What
cannot be worked around leaves marks on the samples, from which a report takes its warnings. Marks are cached with their
samples, so a second go warns as the first did. A copy is never a sample.

Against a gateway's cache, requests get a fresh `seed`, then LiteLLM's `no-cache`, then a fresh user id. Against a
router, they name the recorded host and allow no fallback. A dropped response is on the bill, but is no sample.
"""

import hashlib
import logging
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from runtape_sdk.core.data import Json, get_at, shorten
from runtape_sdk.core.errors import ProviderError
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.wire import serving
from runtape_sdk.wire.base import WireFormat

Workaround = Literal["host", "version", "thinking", "cache"]
MarkKind = Literal["host", "version", "build", "truncated", "thought", "no thought", "may be a copy", "refused"]
Mark = tuple[MarkKind, str]
"""What was noticed of one response, and a detail."""

RERUNS_LOG = logging.getLogger("runtape_sdk.reruns")
"""Where a report's warnings are logged too, for callers that print no report."""

_SMALLEST_WINDOW = 256  # tokens. A server that reports fewer for a long prompt does not count them at all.
_TOKENS_A_WORD = 0.8  # no tokenizer needs less
_MANY_WORDS = 300
_RARELY = 0.2
_SWITCH = re.compile(r"(?=[a-z][A-Z0-9]|[A-Z]\d|\d[A-Za-z])")
_DATED = re.compile(r"[-@:_]\d{4}")
_VERSION = re.compile(r"([-@:_.](v?\d{3,}[\d.:-]*|v\d[\d:]*|latest))*")
_WIDE = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{3}")


class Served(NamedTuple):
    """A request with its response."""

    request: Json
    response: Json


class CopyDetector:
    """Tells a gateway's copy from a new response.

    A copy repeats the id and the replies of an earlier response. Equal replies alone prove nothing, since a model may
    be deterministic. Nor does an equal id that was not drawn by chance: some servers use a constant, or the time.
    """

    def __init__(self, wire: WireFormat, recorded: Json | None = None) -> None:
        self._wire = wire
        self._contents = {wire.identity(recorded)[0]: self._content(recorded)} if recorded else {}
        self._ids: set[str] = set()
        self._answers: set[bytes] = set()

    @property
    def ids_vary(self) -> bool:
        return len(self._ids) > 1

    @property
    def has_varied(self) -> bool:
        return self.ids_vary or len(self._answers) > 1

    def repeats(self, response: Json) -> bool:
        """Notes a response, and says whether it came before. That makes it a copy if `ids_vary`."""
        name, content = self._wire.identity(response)[0], self._content(response)
        came_before = self._contents.get(name) == content and len(name) >= 12 and len(_SWITCH.findall(name)) >= 2
        self._contents[name] = content
        self._ids.add(name)
        self._answers.add(content)
        return came_before and (self.ids_vary or not self.has_varied)

    def _content(self, response: Json) -> bytes:
        said = dict.fromkeys(repr((reply.text, reply.calls)) for reply in self._wire.replies(response))
        return hashlib.sha256(repr(said).encode()).digest()


class PromptSize(NamedTuple):
    words: int
    """That were sent, in the parts that every server shows to the model."""
    tokens: int
    """That the server says it read."""

    @classmethod
    def of(cls, wire: WireFormat, served: Served) -> "PromptSize":
        slots = (s for s in wire.slots(served.request) if s.form == "text" and s.role in ("system", "user", "result"))
        texts = [str(get_at(served.request, slot.path)) for slot in slots]
        words = sum(len(text.split()) + (0 if text.isascii() else len(_WIDE.findall(text))) for text in texts)
        usage = wire.usage(served.response)
        return cls(words, usage.input_tokens if usage else 0)

    @property
    def is_truncated(self) -> bool:
        return _SMALLEST_WINDOW <= self.tokens < _TOKENS_A_WORD * self.words

    def is_truncated_beside(self, part: "PromptSize") -> bool:
        """Whether this prompt was cut, seeing that a part of it with far fewer words took about as many tokens."""
        removed = self.words - part.words
        is_counted = min(self.tokens, part.tokens) >= _SMALLEST_WINDOW
        return is_counted and removed >= _MANY_WORDS and self.tokens - part.tokens < removed / 2


def is_another_model(recorded: str, answering: str) -> bool:
    """A name with a date or a version at its end may be the very model that the bare name stands for."""
    short, long = sorted((name.rpartition("/")[2].lower() for name in (recorded, answering)), key=len)
    return bool(short) and not (long.startswith(short) and _VERSION.fullmatch(long, len(short)))


class FidelityWatch:
    """Sends the reruns of one request, and compares their responses with each other and with the recorded one."""

    def __init__(
        self,
        wire: WireFormat,
        whole: Json,
        recorded: Served | None,
        note: Callable[[str], None],
        approximated: Sequence[str] = (),
    ) -> None:
        """`whole` is the unedited rerun. `recorded` is None if reruns go to another endpoint or model on purpose.

        `approximated` says how an imported request is already known to differ from the one that was sent.
        """
        self._approximated = " ".join(approximated)
        self._wire, self._whole, self._recorded, self._note = wire, whole, recorded, note
        was = recorded.response if recorded else {}
        self._host, self._build, self._version = serving.host_of(was), serving.build_of(was), wire.identity(was)[1]
        self._thought = serving.has_thought(was)
        self._copies, self._ways = CopyDetector(wire, was), serving.ways_past_a_cache(wire)
        self._way = -1
        self._size: PromptSize | None = None
        self._in_use: list[Workaround] = ["host"] if self._host else []
        self._tried = set(self._in_use)
        self._marks: Counter[Mark] = Counter()
        self._is_stuck = False
        self._lock = threading.RLock()

    def send(self, send: Callable[[Json], tuple[Json, int]], request: Json) -> tuple[Json, int, list[Mark] | None]:
        """Gives what `send` gives, and the response's marks. They are None for a response that must not be used."""
        with self._lock:
            in_use, way = self._in_use.copy(), self._way
        refused: list[Workaround] = []
        while True:
            try:
                response, count = send(self._amended(request, in_use, way))
                break
            except ProviderError as error:
                if not in_use or error.status not in (400, 403, 404, 422):
                    raise
                refused.append(in_use.pop())
        with self._lock:
            if refused:  # only now is it known that the workaround was at fault, and not the request
                self._give_up(refused[-1], way)
            try:
                if not self._wire.replies(response):
                    return response, count, []
            except (ValueError, TypeError, AttributeError):
                return response, count, []  # its reader says what is wrong with it
            served = Served(request, response)
            if self._is_copy(response, way, was_sent="cache" in in_use) or self._is_avoidable(served, in_use):
                return response, count, None
            return response, count, self._marks_of(served)

    def add(self, marks: Iterable[Mark]) -> None:
        """Counts the marks of one sample that is used, fresh or cached."""
        with self._lock:
            self._marks.update((kind, detail) for kind, detail in marks)

    def marked(self, kind: MarkKind) -> Counter[str]:
        with self._lock:
            return Counter({detail: count for (its_kind, detail), count in self._marks.items() if its_kind == kind})

    @property
    def warnings(self) -> dict[str, str]:
        """What makes the results doubtful, by its kind, for the top of a report."""
        found = {}
        if self._approximated:
            found["approximated"] = (
                f"The reruns are not the very request that was sent. {self._approximated} A result holds for the "
                "request as it was rebuilt, and a replay's `sample()` shows whether the recorded call still comes."
            )
        if self._is_stuck:
            found["copies"] = (
                "A gateway answers with copies from its cache, and could not be made to stop. Copies are no evidence, "
                "so none was counted. Switch its cache off, or pass the provider's own address as base_url."
            )
        elif self.marked("may be a copy") and not self._copies.has_varied:
            found["copies"] = (
                "Every response had the same id and the same reply, so they may all be copies from a gateway's cache."
            )
        if cuts := self.marked("truncated"):
            found["truncated"] = (
                f"The server truncates the prompt: {max(sorted(cuts), key=cuts.__getitem__)}. The model did not read "
                "the rest, which may itself be the cause, and a removal lets other text back in. Raise the server's "
                "context length (for Ollama, OLLAMA_CONTEXT_LENGTH), and run again with cache=False (--no-cache)."
            )
        differences: list[tuple[MarkKind, str, str]] = [
            ("host", "host", self._host),
            ("version", "model", self._version),
        ]
        for kind, noun, recorded in differences:
            if others := self.marked(kind):
                found[kind] = (
                    f"The recorded call was answered by the {noun} {_shown(recorded)}, but {others.total()} of the "
                    f"reruns by {', '.join(sorted(others))}, which may behave otherwise."
                )
        with_thought, without = self.marked("thought").total(), self.marked("no thought").total()
        is_rare = without >= 3 and with_thought < _RARELY * (with_thought + without)
        if without and (is_rare or serving.must_think(self._wire, self._whole)):
            found["thinking"] = (
                f"The model thought before the recorded reply, but not in {without} of {with_thought + without} "
                "reruns. The provider may have switched thinking off, and a model that does not think may behave "
                "otherwise. In the middle of a tool turn, try the turn's first call instead."
            )
        return found

    @property
    def notes(self) -> list[str]:
        """A provider has several builds in service at any time, so another one is worth only a note."""
        builds = self.marked("build")
        if not builds or "" in builds:
            return []
        return [
            f"No rerun had the recorded call's system fingerprint, {_shown(self._build)}. The servers have changed."
        ]

    def _is_comparable(self, request: Json) -> bool:
        return self._recorded is not None and self._wire.model(request) == self._wire.model(self._whole)

    def _amended(self, request: Json, in_use: Sequence[Workaround], way: int) -> Json:
        if self._recorded and self._is_comparable(request):
            if "host" in in_use:
                request = serving.on_host(request, self._host)
            if "thinking" in in_use:
                request = serving.with_recorded_thinking(request, self._recorded.request)
            if "version" in in_use:
                request = self._wire.with_settings(request, {"model": self._version})
        return self._ways[way](request) if "cache" in in_use else request

    def _give_up(self, workaround: Workaround, way: int) -> None:
        if workaround == "cache":
            self._leave_way(way)
        elif workaround in self._in_use:
            self._in_use.remove(workaround)

    def _leave_way(self, way: int) -> None:
        self._way = max(self._way, way + 1)
        self._in_use = [workaround for workaround in self._in_use if workaround != "cache"]
        self._in_use += ["cache"] if self._way < len(self._ways) else []

    def _is_copy(self, response: Json, way: int, *, was_sent: bool) -> bool:
        if not self._copies.repeats(response):
            if was_sent and self._copies.ids_vary:
                self._note("A gateway answered from its cache. Its copies were dropped, and the reruns bypass it.")
            return False
        self._leave_way(way)
        if self._way < len(self._ways) or way < len(self._ways) - 1:
            return True
        if not self._copies.ids_vary:
            return False  # nothing changes its id, so it may be an honest server with a constant one
        self._is_stuck = True
        raise ProviderError("The response was a copy from a gateway's cache.", should_retry=False)

    def _is_avoidable(self, served: Served, in_use: Sequence[Workaround]) -> bool:
        """Starts any workaround that the response calls for. True if it was sent without one that is now in use."""
        request, response = served
        if not (self._recorded and self._is_comparable(request)):
            return False
        wanted: dict[Workaround, bool] = {
            "version": is_another_model(self._version, self._wire.identity(response)[1])
            and bool(_DATED.search(self._version))
            and self._version != self._wire.model(request),
            "thinking": self._should_think(request)
            and serving.must_think(self._wire, request)
            and not serving.has_thought(response)
            and serving.with_recorded_thinking(request, self._recorded.request) != request,
        }
        for workaround in (workaround for workaround, is_wanted in wanted.items() if is_wanted):
            if workaround not in self._tried:
                self._tried.add(workaround)
                self._in_use.append(workaround)
        if "version" in in_use and not wanted["version"]:
            self._note(f"The model's name has moved on, so the reruns ask for the recorded {_shown(self._version)}.")
        if "thinking" in in_use and serving.has_thought(response):
            self._note("The model thinks only if it gets its earlier thinking back, so that is sent, and not varied.")
        return any(wanted.get(workaround) and workaround not in in_use for workaround in self._in_use)

    def _should_think(self, request: Json) -> bool:
        settings = serving.thinking_settings(self._wire, request)
        return self._thought and settings == serving.thinking_settings(self._wire, self._whole)

    def _marks_of(self, served: Served) -> list[Mark]:
        request, response = served
        marks: list[Mark] = []
        if self._way >= len(self._ways) and not self._copies.has_varied:
            marks.append(("may be a copy", ""))
        if cut := self._truncated(served):
            marks.append(("truncated", f"it counted {cut.tokens:,} tokens in a prompt of {cut.words:,} words or more"))
        if not self._is_comparable(request):
            return marks
        host, version, build = serving.host_of(response), self._wire.identity(response)[1], serving.build_of(response)
        if self._host and host and host != self._host:
            marks.append(("host", _shown(host)))
        if is_another_model(self._version, version):
            marks.append(("version", _shown(version)))
        if self._build and build:
            marks.append(("build", "" if build == self._build else _shown(build)))
        if self._should_think(request):
            marks.append(("thought" if serving.has_thought(response) else "no thought", ""))
        return marks

    def _truncated(self, served: Served) -> PromptSize | None:
        """The size of this prompt if it was cut, or that of the whole one if this shows that it was."""
        usage = self._wire.usage(served.response)
        if not usage or usage.input_tokens < _SMALLEST_WINDOW:
            return None
        size = PromptSize.of(self._wire, served)
        if size.is_truncated or self._wire.model(served.request) != self._wire.model(self._whole):
            return size if size.is_truncated else None
        if self._size is None:
            self._size = PromptSize.of(
                self._wire, Served(self._whole, self._recorded.response if self._recorded else {})
            )
        if size.words == self._size.words:
            self._size = size  # what the server does today
        return self._size if self._size.is_truncated_beside(size) else None


def _shown(name: str) -> str:
    return shorten(redact_text(name), 80)
