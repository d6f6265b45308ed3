"""Renders what `patch` found, and its baselines, as text."""

from collections.abc import Iterator

from rich.console import RenderableType

from runtape_sdk.core.budget import StopReason
from runtape_sdk.core.run import Step
from runtape_sdk.features.patch.results import Findings, Patch, Retries
from runtape_sdk.report.terminal import bill_rows, bill_text, counted, facts, safe

CONTINUATIONS = {
    "strict": "strict: the recorded calls are replayed after the patch",
    "agent": "agent: the live agent goes on from the patch",
    "oracle": "oracle: it saw the ground truth, so this is an upper bound",
}
_SHOWN = 8
Row = tuple[str, object]


def render_findings(found: Findings, step: Step | None = None) -> RenderableType:
    good = f", with steps from {counted(len(found.good_runs), 'passing run')}" if found.good_runs else ""
    work = found.work
    return facts(
        ("Verdict", safe(f"{found.verdict}: {meaning(found)}", "bold")),
        ("Continuation", CONTINUATIONS[found.continuation] + good),
        ("Step", step),
        *(_patch_rows(found.patch) if found.patch else _suspect_rows(found)),
        *(_listed("Differs", found.mismatches, 3) if found.verdict == "not_reproduced" else ()),
        *(("Note", note) for note in found.notes),
        (
            "Search",
            f"{counted(work.proposals, 'proposal')}, {counted(work.tried, 'patch', 'patches')} tried "
            f"({work.skipped:,} known without a replay), {counted(work.tool_calls, 'tool call')}"
            if work.proposals
            else None,
        ),
        *bill_rows(found.bill),
        ("Next", next_step(found, step)),
    )


def render_retries(retries: Retries) -> RenderableType:
    rows: list[Row] = []
    for label, retry in (("From scratch", retries.from_scratch), ("From snapshot", retries.from_snapshot)):
        where = f"live from step {retry.span_id}, " if retry.span_id else ""
        first = f", first on try {retry.first_pass}" if retry.first_pass else ""
        if not retries.dry_run:
            rows.append((label, f"{where}passed {retry.passes}{first}"))
        rows += [(f"{label}, {kind.lower()}" if retries.dry_run else "", text) for kind, text in bill_rows(retry.bill)]
        if retry.stopped not in (None, StopReason.BUDGET):
            rows.append(("", f"stopped: {retry.stopped}"))
    return facts(*rows, ("The search", bill_text(retries.search_bill)))


def meaning(found: Findings) -> str:
    if found.dry_run:
        return "this is a dry run, so no tool was run"
    if found.patch and found.patch.deletes_every_action:
        return "the patch only deletes every action"
    if found.patch:
        edits = len(found.patch.edits)
        each = ", and needs each" if found.patch.minimal and edits > 1 else ""
        return f"the run passes with {counted(edits, 'edit')}{each}"
    if found.verdict == "inconclusive":
        if found.stopped is StopReason.BUDGET:
            return "no patch was found before the budget ran out"
        return f"the search was stopped ({found.stopped})" if found.stopped else "some patches could not be judged"
    return {
        "no_patch": "none of the patches that the families propose makes the run pass",
        "not_reproduced": "the unpatched calls do not give the recorded results",
        "already_passes": "the grader passes the unpatched run",
    }[found.verdict]


def _patch_rows(patch: Patch) -> Iterator[Row]:
    for edit in patch.edits:
        yield "Edit", f"{edit}  [{edit.family}]"
    yield from _listed("Follows", patch.followers, _SHOWN)
    yield from _listed("Final state", patch.state_changes or ["as in the recorded run"], _SHOWN)
    if patch.gain:
        yield "With it", f"passed {patch.gain.patched}"
        yield "Without it", f"passed {patch.gain.unpatched}"
    if patch.deletes_every_action:
        yield "Caution", "the grader passes a run that does nothing, so this does not show what the agent should do"
    if not patch.minimal:
        yield "Caution", "the budget ran out before it was shown that every edit is needed"


def _suspect_rows(found: Findings) -> Iterator[Row]:
    lines = [f"{each.span_id}  {each.call}: {'; '.join(each.reasons)}" for each in found.suspects[:3]]
    return _listed("Suspects", lines, 3)


def _listed(label: str, items: "list[str] | tuple[object, ...]", most: int) -> Iterator[Row]:
    for number, item in enumerate(items[:most]):
        yield "" if number else label, item
    if len(items) > most:
        yield "", f"and {len(items) - most} more"


def next_step(found: Findings, step: Step | None) -> str | None:
    if found.patch and step:
        first = found.patch.edits[0]
        flag = f" --never-called {first.after.name}" if first.kind == "insert" and first.after else ""
        return f"find out why with .ablate(), or: runtape-sdk ablate {step.span_id}{flag}"
    if found.verdict == "not_reproduced":
        return (
            "hand over the environment in the state that the run began in, or pass snapshot=. "
            "If results hold fresh ids or times, pass exact=False (--no-exact)."
        )
    if found.verdict in ("no_patch", "inconclusive") and not found.dry_run:
        more = "raise the budget, or " if found.stopped is StopReason.BUDGET else ""
        return (
            f"{more}give a passing run (good=) or ask a model (ask_model=). The fault may also lie in what was said, "
            "or the environment may not be in the state that the run began in."
        )
    return None
