"""Renders a diff as text."""

import json
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding

from runtape_sdk.features.diff.results import ComparedCall, DiffData, Difference, Divergence, Healed, PairComparison
from runtape_sdk.features.diff.run import FEWEST_PAIRS
from runtape_sdk.report.terminal import counted, facts, safe, unbroken

_MOST_LINES = 6
_STATE_FROM = {"environment": "from the environment", "hook": "from the state= hook", None: "not known"}
PAIRED_BY = {
    "landmark": "the tool that is called, and then its arguments",
    "state": "the state before or after each call",
}
FIELDS = {"code": "outcome", "state": "state after", "consumed": "results used"}
_SINGULAR = {
    "retries": "retry",
    "thoughts": "thought",
    "call ids": "call id",
    "reworded arguments": "reworded argument",
    "results with the same code": "result with the same code",
    "replies in other words": "reply in other words",
}


def render_diff(data: DiffData, next_steps: tuple[str, ...] = (), everything: bool = False) -> RenderableType:
    pair = data.named_pair or data.pairs[0]
    held = {True: ", which held", False: ", which did not hold", None: ""}[data.prediction_held]
    parts: list[RenderableType] = [
        safe(f"{data.verdict}: {headline(data)}", "bold"),
        facts(
            ("compared", compared(data)),
            ("paired by", PAIRED_BY[data.key]),
            ("state", _STATE_FROM[data.state_from]),
            ("predicted", data.predicted and data.predicted + held),
            ("evidence", evidence(data)),
        ),
    ]
    if len(data.pairs) > 1:
        parts += _section("Pairs", _lines([_pair_line(p, data) for p in data.pairs], everything, 2 * _MOST_LINES))
    if data.divergence:
        title = f"The step that differs (good {pair.good_run[:8]}, bad {pair.bad_run[:8]})"
        parts += _section(title, facts(*_divergence_rows(data.divergence)))
        if pair.source:
            parts += _section(f"Its likely source is a read ({pair.source})", facts(*_divergence_rows(pair.source)))
        if pair.leads_to:
            parts += _section(f"It leads to {pair.leads_to}", facts(*_divergence_rows(pair.leads_to)))
        later = [
            f"{'bad' if found.bad else 'good'} {found.bad or found.good}: {found.direction}" for found in pair.later
        ]
        parts += _section("Other writes that differ", _lines(later, everything))
    if data.divergence or len(data.pairs) == 1:
        parts += _section(
            "Differences with no lasting effect", _lines([healed_line(h) for h in pair.healed], everything)
        )
        if pair.ignored:
            kinds = ", ".join(counted(n, _SINGULAR.get(kind, kind), kind) for kind, n in pair.ignored.items())
            parts += ["", safe(f"Ignored {counted(sum(pair.ignored.values()), 'cosmetic difference')}: {kinds}.")]
    if data.warnings:
        parts += ["", facts(*(("warning", warning) for warning in data.warnings))]
    parts += ["", safe(advice(data))]
    if data.divergence:
        parts += [unbroken(f"  {line}") for line in next_steps]
    return Group(*parts)


def compared(data: DiffData) -> str:
    pairs, unlike = len(data.pairs), sum(not pair.aligned for pair in data.pairs)
    runs = "a good run and a bad one" if pairs == 1 else f"{pairs:,} pairs of a good run and a bad one"
    text = f"{runs}, with {data.coverage:.0%} of their calls in common"
    if unlike:
        which = "that is" if pairs == 1 else f"{counted(unlike, 'pair')} {'has' if unlike == 1 else 'have'}"
        return f"{text}; {which} less than the {data.threshold:.0%} that a comparison needs"
    return text


def evidence(data: DiffData) -> str | None:
    """Why this step is named, and how far that can be trusted."""
    pair = data.named_pair
    if pair is None or pair.leads_to:
        return None
    changed = "with this one call changed to match the good run, the bad run"
    if pair.splice == "passes":
        return f"{changed} passes the grader"
    if pair.splice == "same_state":
        return f"{changed} ends in the good run's state"
    if pair.splice == "still_fails":
        return (
            "no single change that was tried makes the bad run pass the grader, so this step is a guess: "
            "several calls may be wrong, or the fault may be in what the agent said"
        )
    if pair.later:
        return (
            f"{len(pair.later) + 1:,} differences persist, and naming this one is a guess: "
            "a grader and an environment can choose among them"
        )
    return "no other difference persists"


def headline(data: DiffData) -> str:
    if data.verdict == "unaligned":
        return "the runs have too little in common to compare, so no step is named"
    if data.verdict == "no_divergence":
        same = all(pair.same_final_state for pair in data.pairs if pair.aligned)
        return "no difference in the tool calls persists" + (", and the runs end in the same state" if same else "")
    share = f"{len(data.recurrences[0].pairs)} of {counted(len(data.pairs), 'pair')}"
    if data.divergence is None:
        return f"the pairs differ at different steps, and the most common is in only {share}"
    return _summary(data.divergence) + (f", in {share}" if len(data.pairs) > 1 else "")


def _summary(found: Divergence) -> str:
    if found.kind == "extra":
        return f"the bad run makes an extra call of {found.tool}"
    if found.kind == "missing":
        return f"the bad run lacks a call of {found.tool}"
    if found.kind == "changed":
        return f"the runs differ at {found.tool} ({found.direction})"
    return f"the bad run calls {found.tool} {found.direction}"


def advice(data: DiffData, how: str = ":") -> str:
    """What to do next. `how` ends the sentence that says to test a named step."""
    if data.verdict == "unaligned":
        return (
            "Compare runs of one task, or ask for fewer calls in common with a lower coverage threshold (--coverage)."
        )
    if data.verdict == "no_divergence":
        return "The fault may be in what the agent said. Ablate its reply, with a check such as says(PATTERN)."
    if data.verdict == "drift":
        return "No one step accounts for these failures. Diff or patch them one at a time."
    by_chance = data.verdict == "lead" and not (data.named_pair and data.named_pair.splice == "passes")
    caution = f" It takes {FEWEST_PAIRS} or more pairs of runs to see whether it recurs." if by_chance else ""
    return f"This shows where the runs differ, and not why.{caution} Test it{how}"


def _section(title: str, body: RenderableType | None) -> list[RenderableType]:
    return [] if body is None else ["", safe(title, "bold"), Padding(body, (0, 0, 0, 2), expand=False)]


def _lines(lines: list[str], everything: bool, most: int = _MOST_LINES) -> RenderableType | None:
    if len(lines) > most + 1 and not everything:
        lines = [*lines[:most], f"and {len(lines) - most} more"]
    return Group(*map(safe, lines)) if lines else None


def _pair_line(pair: PairComparison, data: DiffData) -> str:
    found = pair.divergence
    what = "too unlike to compare" if not pair.aligned else "nothing persists" if found is None else "comparable"
    if found and data.verdict != "unaligned":
        what = str(found)
    return f"good {pair.good_run[:8]}  bad {pair.bad_run[:8]}  {pair.coverage:>4.0%}  {what}"


def _divergence_rows(found: Divergence) -> Iterator[tuple[str, object]]:
    if found.bad:
        yield "step", f"{found.span_id}, call {found.bad.number} of the bad run"
    else:
        yield "step", f"just before {found.span_id} in the bad run" if found.span_id else "at the end of the bad run"
    yield "good", _verbatim(found.good)
    yield "bad", _verbatim(found.bad)
    for difference in found.differences:
        if difference.field != "action" or difference.argument:
            yield difference.argument or FIELDS[difference.field], _both(difference)
    for source in found.fed_by:
        yield "came from", source


def _verbatim(call: ComparedCall | None) -> str:
    if call is None:
        return "no such call"
    arguments = ", ".join(f"{name}={_json(value)}" for name, value in call.action.arguments.items())
    return f"{call.action.name}({call.action.malformed or arguments}) -> {call.code}"


def _both(difference: Difference) -> str:
    if difference.field == "state":
        return "differs between the runs"
    if difference.field == "consumed":
        good, bad = (", ".join(calls) or "no earlier result" for calls in (difference.good, difference.bad))
    else:
        good, bad = (_json(v) if difference.argument else v for v in (difference.good, difference.bad))
    return f"good {good}\nbad  {bad}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def healed_line(healed: Healed) -> str:
    good, bad = healed.good, healed.bad
    if good is None or bad is None:
        return f"only in {'good' if good else 'bad'}: {good or bad}: {healed.why}"
    if good.action.arguments != bad.action.arguments or good.action.name != bad.action.name:
        return f"good {good.action}, bad {bad.action}: {healed.why}"
    codes = f" gave {good.code} in good and {bad.code} in bad" if good.code != bad.code else ""
    return f"{bad.action}{codes}: {healed.why}"
