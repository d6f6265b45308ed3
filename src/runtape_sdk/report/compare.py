"""Renders a comparison and its blame as text, as JUnit XML and as Markdown."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.padding import Padding

from runtape_sdk.core.data import one_line, shorten
from runtape_sdk.features.compare.results import (
    Blamed,
    BlamedCause,
    ChangedDecision,
    ChangeGroup,
    Compared,
    ComparedDecision,
    CostChange,
    DecisionVerdict,
    RequestChange,
)
from runtape_sdk.report.ci import JUnitCase, junit, markdown_facts, markdown_table, markdown_text
from runtape_sdk.report.terminal import bill_rows, counted, dollars, facts, safe, stop_text, warnings_first
from runtape_sdk.report.triage import SHORT_ID, examples

REST: dict[DecisionVerdict, tuple[str, str]] = {
    "same": ("Same", ""),
    "unsettled": ("Unsettled", "neither confirmed nor cleared"),
    "not_compared": ("Not compared", "text answers, which need a check of their text or a judge"),
    "unaffected": ("Unaffected", "the change leaves their requests as they are"),
    "cannot_replay": ("Cannot replay", ""),
    "inconclusive": ("Inconclusive", ""),
    "not_reached": ("Not reached", "the batch stopped first"),
}
TOGETHER = {
    "joint": "Each of these edits is needed",
    "redundant": "Any one of these edits is enough",
    "additive": "Each of these edits adds to it",
    "set": "These edits do it together",
}
_GATE = {"passed": "The gate passes", "failed": "The gate fails", "inconclusive": "The gate could not tell"}
_STYLES = {"broken": "bold red", "different": "bold yellow", "mended": "bold green"}
_BASIS = {
    "check": "by the check",
    "label": "by the run's label",
    "flaw": "by the form of the replies",
    None: "may be better or worse",
}
_GROUPS, _EDITS = 10, 12
Row = tuple[str, str | None]


def outcome(result: Compared) -> str:
    counts = result.counts
    if result.dry_run:
        return f"{counted(counts['not_reached'], 'decision')} would be compared"
    if counts["unaffected"] == len(result.decisions):
        return "the change leaves every request as it is"
    compared = counted(counts["changed"] + counts["same"] + counts["unsettled"], "compared decision")
    if not counts["changed"]:
        return f"no change was confirmed in {compared}"
    effects = Counter(change.effect for change in result.changed)
    return f"{counts['changed']:,} of {compared} changed ({', '.join(f'{n:,} {e}' for e, n in effects.items())})"


def headline(result: Compared) -> str:
    lead = "Dry run, with nothing sent" if result.dry_run else _GATE[result.verdict]
    left = result.counts["not_compared"] + result.counts["cannot_replay"]
    sentences = [f"{lead}: {outcome(result)}."]
    if left:
        sentences.append(f"{counted(left, 'decision')} could not be compared.")
    if result.warnings and result.verdict == "passed":  # the end of a CI log is often all that is read
        sentences.append(f"Read the {'warnings' if result.warnings[1:] else 'warning'} before you trust this.")
    return " ".join(sentences)


def effect_text(group: ChangeGroup) -> str:
    bases = dict.fromkeys(change.sorted_by for change in group.changes)
    if None in bases:
        return f"{group.effect}, {_BASIS[None]}"
    lead = "not found worse " if group.effect == "different" else ""
    return f"{group.effect}, {lead}{' or '.join(_BASIS[basis] for basis in bases)}"


def caution_text(group: ChangeGroup) -> str | None:
    if group.effect != "mended":
        return None
    return "Mended means only that the bad reply is rarer. Check that the new one is right."


def evidence_text(change: ChangedDecision) -> str:
    old, new = change.evidence.control, change.evidence.treated
    return f"it {change.counted}: {old.hits}/{old.samples} before, {new.hits}/{new.samples} after"


def cost_text(cost: CostChange | None) -> str | None:
    if cost is None:
        return None
    old, new = cost.before, cost.after
    parts = [
        _shift(old.input_tokens, new.input_tokens, "tokens in"),
        _shift(old.output_tokens, new.output_tokens, "out"),
    ]
    parts = parts[: 1 if cost.estimated else 2]  # the length of a reply cannot be told from its request
    if old.money and new.money is not None:
        parts.append(f"{dollars(old.money)} -> {dollars(new.money)} ({new.money / old.money - 1:+.1%})")
    return f"{', '.join(parts)}, over {counted(cost.decisions, 'decision')}{', estimated' * cost.estimated}"


def _shift(old: int, new: int, what: str) -> str:
    return f"{old:,} -> {new:,} {what}" + (f" ({new / old - 1:+.1%})" if old else "")


def missed_text(result: Compared) -> str | None:
    if result.missed is None:
        return None
    share = f"about {result.missed:.0%}" if result.missed >= 0.01 else "under 1%"
    return f"{share} of changes that move {result.smallest_effect:.0%} or more of a decision's replies, by estimate"


def edit_text(edit: RequestChange) -> str:
    text, was = (f'"{shorten(one_line(each), 300)}"' for each in (edit.text, edit.was or ""))
    if edit.kind != "changed":
        return f"{edit.kind} {text}"
    if edit.was is None:
        return f"changed {edit.text}"
    return f"moved {text}" if edit.was == edit.text else f"changed {was} to {text}"


def place_text(edit: RequestChange) -> str:
    return edit.where + (f", {'old ' * (edit.kind == 'removed')}line {edit.line}" if edit.line else "")


def cause_text(cause: BlamedCause) -> str:
    with_it, without = cause.evidence.control, cause.evidence.treated
    return (
        f"The new behaviour came in {with_it.hits}/{with_it.samples} replies, and in {without.hits}/{without.samples} "
        f"with that undone. Confirmed in {counted(len(cause.run_ids), 'run')}."
    )


def summary_rows(result: Compared) -> list[Row]:
    runs = counted(len({decision.run_id for decision in result.decisions}), "run")
    edits = f" ({counted(len(result.edits), 'edit')})" if result.edits else ""
    decisions = f"{len(result.decisions):,} in {runs}: {result.step}"
    return [("Change", result.change + edits), ("Decisions", decisions), ("Check", result.check)]


def rest_rows(result: Compared) -> Iterator[Row]:
    for verdict, (label, meaning) in REST.items():
        found = [decision for decision in result.decisions if decision.verdict == verdict]
        if found and not (result.dry_run and verdict == "not_reached"):
            which = "" if verdict in ("same", "unaffected") else f" ({_runs(found)})"
            reason = next((f"\n{each.run_id[:SHORT_ID]}: {each.reason}" for each in found if each.reason), "")
            yield label, f"{counted(len(found), 'decision')}{meaning and ': ' + meaning}{which}{reason}"
    if result.unreadable:
        yield "Unreadable", f"{counted(len(result.unreadable), 'file')}\n{shorten(result.unreadable[0], 240)}"


def closing_rows(result: Compared) -> list[Row]:
    is_unsorted = any(change.sorted_by is None for change in result.regressions) and result.fail_on == "unsorted"
    advice = (
        "No check or label says whether some changes are bad, so they fail the gate. --fail-on broken lets them by."
    )
    can_blame = result.groups and not result.blamed and len(result.edits) != 1
    return [
        ("Could miss", missed_text(result)),
        ("Cost", cost_text(result.cost)),
        ("Stopped", result.stopped and stop_text(result.stopped)),
        *(("Note", note) for note in result.notes if note not in result.warnings),
        ("Note", advice if is_unsorted else None),
        ("Next", "Find the edit that did it: .blame(), or --blame" if can_blame else None),
        *bill_rows(result.bill),
        *(
            (f"Blame's {label.lower()}", text)
            for label, text in (bill_rows(result.blamed.bill) if result.blamed else ())
        ),
    ]


def blame_rows(blamed: Blamed | None, rank: int) -> Iterator[Row]:
    if blamed is None:
        return
    causes = [cause for cause in blamed.causes if cause.group == rank]
    for cause in causes:
        lines = [f"{edit_text(edit)} in {place_text(edit)}." for edit in cause.edits]
        lines = [f"{TOGETHER[cause.kind]}:", *lines] if cause.kind in TOGETHER else lines
        yield "Blame", "\n".join([*lines, cause_text(cause)])
    if left := [each for each in blamed.unexplained if each.group == rank]:
        yield "Not blamed", f"{counted(len(left), 'decision')}, as in run {left[0].run_id[:SHORT_ID]}. {left[0].reason}"
    elif blamed.stopped and not causes:
        yield "Not blamed", stop_text(blamed.stopped)


def _group_rows(group: ChangeGroup, blamed: Blamed | None) -> list[Row]:
    example = group.changes[0]
    return [
        ("Before", str(example.before)),
        ("After", str(example.after)),
        ("Note", caution_text(group)),
        ("Evidence", f"at step {example.span_id} of run {example.run_id[:SHORT_ID]}, {evidence_text(example)}"),
        ("Runs", examples(group.run_ids)),
        ("Cost", cost_text(group.cost)),
        *blame_rows(blamed, group.rank),
    ]


def _runs(decisions: Sequence[ComparedDecision]) -> str:
    return examples(list(dict.fromkeys(decision.run_id for decision in decisions)))


def _smaller(groups: Sequence[ChangeGroup]) -> str:
    decisions = counted(sum(len(group.changes) for group in groups), "decision")
    return f"And {counted(len(groups), 'more kind')} of change, in {decisions}. They are in .groups, and in --json."


def render_compare(result: Compared) -> RenderableType:
    parts: list[RenderableType] = [*warnings_first(result.warnings), facts(*summary_rows(result)), ""]
    if result.dry_run and result.edits:
        more = f"{len(result.edits) - _EDITS:,} more" if result.edits[_EDITS:] else None
        parts += [facts(*(("Edit", edit_text(edit)) for edit in result.edits[:_EDITS]), ("And", more)), ""]
    for group in result.groups[:_GROUPS]:
        parts.append(safe(f"{group.rank}. {group} ({effect_text(group)})", _STYLES[group.effect]))
        parts.append(Padding(facts(*_group_rows(group, result.blamed)), (0, 0, 1, 3)))
    if rest := result.groups[_GROUPS:]:
        parts.append(safe(f"{_smaller(rest)}\n"))
    return Stack(*parts, facts(*rest_rows(result), *closing_rows(result)), "", safe(headline(result), "bold"))


def render_blame(blamed: Blamed) -> RenderableType:
    parts: list[RenderableType] = []
    if blamed.dry_run:
        parts.append(safe(f"Dry run: nothing was sent. {counted(blamed.examined, 'decision')} would be examined.\n"))
    elif not blamed.groups:
        parts.append(safe("No decision changed, so there is nothing to blame.\n"))
    for rank, group in () if blamed.dry_run else blamed.groups.items():
        parts += [safe(f"{rank}. {group}", "bold"), Padding(facts(*blame_rows(blamed, rank)), (0, 0, 1, 3))]
    return Stack(*parts, facts(("Stopped", blamed.stopped and stop_text(blamed.stopped)), *bill_rows(blamed.bill)))


def junit_xml(result: Compared) -> str:
    """The result as JUnit XML, with a case for each run. A case fails when the gate does for it."""
    by_run: defaultdict[str, list[ComparedDecision]] = defaultdict(list)
    failing: defaultdict[str, list[tuple[ChangeGroup, ChangedDecision]]] = defaultdict(list)
    for decision in result.decisions:
        by_run[decision.run_id].append(decision)
    for group in result.groups:
        for change in filter(result.fails, group.changes):
            failing[change.run_id].append((group, change))
    return junit("compare", [_case(result, run_id, found, failing[run_id]) for run_id, found in by_run.items()])


def _case(
    result: Compared,
    run_id: str,
    decisions: Sequence[ComparedDecision],
    failing: Sequence[tuple[ChangeGroup, ChangedDecision]],
) -> JUnitCase:
    name, lines = f"run {run_id}", list[str]()
    for group, change in failing:
        lines += [f"{change.kind}, at step {change.span_id}", f"Before: {change.before}", f"After: {change.after}"]
        rows = [("Evidence", evidence_text(change)), *blame_rows(result.blamed, group.rank)]
        lines += [f"{label}: {text}" for label, text in rows]
    if failing:
        return JUnitCase(name, "failure", lines, failing[0][1].effect)
    lines = [
        f"{REST[each.verdict][0]}, at step {each.span_id}: {each.reason or REST[each.verdict][1]}"
        for each in sorted(decisions, key=lambda each: each.verdict not in ("inconclusive", "not_reached"))
        if each.verdict not in ("changed", "same")
    ]
    if result.dry_run:
        return JUnitCase(name, "skipped", ["Dry run: nothing was sent."])
    if any(each.verdict in ("inconclusive", "not_reached") for each in decisions):
        return JUnitCase(name, "error", lines)
    return JUnitCase(name, "skipped", lines) if len(lines) == len(decisions) else JUnitCase(name)


def markdown(result: Compared) -> str:
    parts = ["## compare", f"**{markdown_text(headline(result))}**"]
    parts.append(markdown_facts([*(("Warning", warning) for warning in result.warnings), *summary_rows(result)]))
    if shown := result.groups[:_GROUPS]:
        rows = [(str(g.rank), f"{len(g.run_ids):,}", g.kind, effect_text(g)) for g in shown]
        parts.append(markdown_table(("Group", "Runs", "What changed", "Effect"), rows))
    for group in shown:
        parts += [f"### {group.rank}. {markdown_text(str(group))}", markdown_facts(_group_rows(group, result.blamed))]
    if rest := result.groups[_GROUPS:]:
        parts.append(markdown_text(_smaller(rest)))
    return "\n\n".join([*parts, "### The rest", markdown_facts([*rest_rows(result), *closing_rows(result)])]) + "\n"
