"""Finds where a text or a value first entered a run, and which calls then used it."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from runtape_sdk.analysis.calls import parsed
from runtape_sdk.analysis.flows import token
from runtape_sdk.analysis.sources import retrieved_by
from runtape_sdk.core.data import Frozen, JsonPath, compact, path_text, shorten
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.linking import link_tools
from runtape_sdk.core.matching import as_number
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store.unsent import unsent_after
from runtape_sdk.wire.formats import wire_of
from runtape_sdk.wire.messages import MessagePool, shared_request
from runtape_sdk.wire.serving import reasoning_in

Place = Literal["input", "context", "result", "reply", "call", "output"]
"""input and output are an agent's. context is a part of a request that no earlier step accounts for."""
_AROUND, _LONGEST_MATCH, _DEEPEST = 60, 240, 32
_USES = ("call", "reply", "output")
_HEX = "[0-9a-f]{6}"
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


class Mention(Frozen):
    """One place where the text was found, with the text `before` and `after` the `match`."""

    span_id: str
    place: Place
    where: str
    """In words, such as `result of read_inbox > [1].body`."""
    before: str
    match: str
    after: str


class Trail(Frozen):
    """One run's mentions, in the order in which they happened."""

    run_id: str
    run_name: str
    entered: Mention
    """The first mention."""
    used: tuple[Mention, ...] = ()
    """The later tool calls, replies and answers that hold it."""
    repeated: tuple[Mention, ...] = ()
    """The later inputs and results that hold it too."""


class Matches(Frozen):
    text: str
    searched: int
    """How many runs."""
    trails: tuple[Trail, ...] = ()


def search(runs: Iterable[Run | None], text: str, *, regex: bool = False, ignore_case: bool = False) -> Matches:
    """None stands for a run that is known not to hold the text."""
    wanted = _wanted(text, regex, ignore_case)
    trails = [_trail(run, wanted) if run else None for run in runs]
    return Matches(text=text, searched=len(trails), trails=tuple(filter(None, trails)))


class _Wanted(NamedTuple):
    pattern: re.Pattern[str]
    is_number: bool


def _wanted(text: str, regex: bool, ignore_case: bool) -> _Wanted:
    if not isinstance(text, str) or not text.strip():
        raise BadOption(f"Give the text to look for, as a string that is not blank, and not {text!r:.80}.")
    number = None if regex else as_number(text.replace(",", "") if _GROUPED.fullmatch(text) else text)
    if regex:
        source = text
    elif number is not None:  # 1040 finds 1040.0 and 1,040, and not 11040 or 1040.5
        plain = token(f"{number:f}")
        forms = "|".join(map(re.escape, (plain, f"{Decimal(plain):,f}")))
        source = rf"(?<!\d)(?<!\d\.)(?:{forms}){'0*' if '.' in plain else r'(?:[.]0+)?'}(?![.]?\d)"
        source = f"(?<!{_HEX}){source}(?!{_HEX})"  # a random id holds short numbers by chance
    else:
        source = r"\s+".join(map(re.escape, text.split()))
    try:
        return _Wanted(re.compile(source, re.IGNORECASE if ignore_case else 0), number is not None)
    except re.error as error:
        raise BadOption(f"{text!r} is not a regular expression: {error}.") from error


def _trail(run: Run, wanted: _Wanted) -> Trail | None:
    mentions: list[Mention] = []
    echoed: set[str] = set()  # a request repeats what its run's steps gave, which is no news
    for each in _passages(run):
        if each.repeats in echoed or not (mention := _mention(each, wanted)):
            continue
        mentions.append(mention)
        if each.place == "result" and each.step.kind == "tool":
            echoed.add("result")
        elif each.place in ("input", "reply", "call"):
            echoed.update(("user",) if each.place == "input" else ("assistant", "arguments"))
    if not mentions:
        return None
    return Trail(
        run_id=run.id,
        run_name=run.name,
        entered=mentions[0],
        used=tuple(each for each in mentions[1:] if each.place in _USES),
        repeated=tuple(each for each in mentions[1:] if each.place not in _USES),
    )


class _SearchedText(NamedTuple):
    step: Step
    place: Place
    where: str
    value: Any
    repeats: str | None = None
    """For a part of a request, its role."""


def _passages(run: Run) -> Iterator[_SearchedText]:
    carried_out = {id(asked.call) for asked in link_tools(run).values()}
    pool, running = MessagePool(), list[Step]()
    for step in run.steps:
        while running and running[-1].span_id != step.parent_id and (len(running) > 1 or running[0].kind != "agent"):
            yield from _outcome(running.pop())
        if step.kind != "model":
            running.append(step)
            is_tool = step.kind == "tool"
            where = f"{'call of' if is_tool else 'input of'} {step.name}"
            yield _SearchedText(step, "call" if is_tool else "input", where, step.arguments)
            continue
        known = len(pool.messages)
        pool.add(wire_of(step), shared_request(step) or {})
        for message in pool.messages[known:]:
            for text in message.sealed_reasoning:
                yield _SearchedText(step, "context", "reasoning", text, "assistant")
            for part in message.parts:
                if part.slot.form != "attachment":
                    place: Place = "result" if part.slot.role == "result" else "context"
                    yield _SearchedText(step, place, part.label, part.value, part.slot.role)
            if not message.parts and wire_of(step) is None:
                yield _SearchedText(step, "context", "request", message.item)
        yield _SearchedText(step, "reply", f"reasoning of {step.name}", "\n\n".join(reasoning_in(step.result)))
        if step.reply:
            yield _SearchedText(step, "reply", f"reply of {step.name}", step.reply.text)
            for call in step.reply.calls:
                if id(call) not in carried_out:
                    yield _SearchedText(step, "call", f"call of {call.name}", call.malformed or call.arguments)
        yield _SearchedText(step, "result", f"error of {step.name}", step.error)
        yield from _unsent(step)
    while running:
        yield from _outcome(running.pop())


def _outcome(step: Step) -> Iterator[_SearchedText]:
    is_tool = step.kind == "tool"
    for found in retrieved_by(step):
        yield _SearchedText(step, "result", f"document {found.id}", {"id": found.id, "text": found.text})
    yield _SearchedText(
        step, "result" if is_tool else "output", f"{'result' if is_tool else 'output'} of {step.name}", step.result
    )
    yield _SearchedText(step, "result", f"error of {step.name}", step.error)
    yield from _unsent(step)


def _unsent(step: Step) -> Iterator[_SearchedText]:
    for message in unsent_after(step):
        for part in message.parts:
            if part.slot.form != "attachment":
                repeats = part.slot.role if part.slot.role == "result" else None
                yield _SearchedText(step, "context", f"{part.label}, after this step", part.value, repeats)
        if not message.parts:
            yield _SearchedText(step, "context", "message after this step", message.item)


def _mention(passage: _SearchedText, wanted: _Wanted) -> Mention | None:
    value = passage.value
    if value is None or value == "":
        return None
    # The whole comes last, for a text that spans a key and its value. A number never does: [1,234] holds no 1234.
    whole = [] if wanted.is_number else [((), value if isinstance(value, str) else compact(value))]
    for path, text in [*_texts(value, ()), *whole]:
        if found := next((match for match in wanted.pattern.finditer(text) if match[0]), None):
            start, end = found.span()
            return Mention(
                span_id=passage.step.span_id,
                place=passage.place,
                where=passage.where + (f" > {shorten(path_text(path), 80)}" if path else ""),
                before=("…" if start > _AROUND else "") + text[max(0, start - _AROUND) : start],
                match=shorten(found[0], _LONGEST_MATCH),
                after=shorten(text[end : end + _AROUND + 2], _AROUND + 1),
            )
    return None


def _texts(value: Any, path: JsonPath) -> Iterator[tuple[JsonPath, str]]:
    """Each value and key, with JSON that came as text read as JSON, so that its escapes hide nothing."""
    value = parsed(value)
    if isinstance(value, dict | list) and len(path) < _DEEPEST:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*path, key))
            if isinstance(key, str):
                yield (*path, key), key
    else:
        yield path, value if isinstance(value, str) else compact(value)
