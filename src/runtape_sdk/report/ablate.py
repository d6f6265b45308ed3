"""Renders a diagnosis, and a set of samples, as text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from runtape_sdk.analysis.usable import flaw_counts
from runtape_sdk.core.data import one_line, shorten
from runtape_sdk.core.evidence import Behaviour, Evidence
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.stated import values_in
from runtape_sdk.core.structured import object_in
from runtape_sdk.executors.sampling import SampleSet
from runtape_sdk.features.ablate.results import AGENT_ROLES, Cause, Diagnosis, Pull, RecordedSettings
from runtape_sdk.report.judging import at_length, judging_parts
from runtape_sdk.report.terminal import bill_rows, counted, facts, safe, stop_text, warnings_first

CAUSE_KINDS = {
    "passage": "a passage, in which no single sentence was found to carry the effect",
    "joint": "pieces that act together. Removing any one of them is enough",
    "redundant": "pieces that each suffice. All of them must go",
    "additive": "pieces that each add to the rate",
    "set": "these pieces together. Nothing is proved of any one of them alone",
    "schema": "text or values in a schema",
    "reasoning": "the model's earlier reasoning, which is sent back to it",
    "tool_order": "the order of the tools",
    "length": "length or position. Neutral filler in this text's place brings the reply too",
}
_RESTATED = "one that is restated. Its source comes first"
_ARMS = {"tool_order": ("In this order", "Reversed"), "length": ("With filler", "With nothing")}
_LISTED, _KINDS_SHOWN = 5, 8
_NOTABLE = 0.1


def render_diagnosis(diagnosis: Diagnosis) -> RenderableType:
    parts = list(_parts(diagnosis, offer=not diagnosis.upstream))
    for link in diagnosis.upstream:
        parts += ["", safe(f"Upstream: that text was written by model call {link.span_id}.", "bold"), ""]
        parts += _parts(link, offer=False)
    return Group(*parts)


def _parts(diagnosis: Diagnosis, offer: bool) -> Iterator[RenderableType]:
    yield from warnings_first(diagnosis.warnings)
    yield facts(
        ("Step", f"{diagnosis.span_id}, rerun on {diagnosis.model}, with {counted(diagnosis.piece_count, 'piece')}"),
        ("Recorded", diagnosis.recorded),
        ("Check", diagnosis.check),
    )
    yield ""
    for cause in diagnosis.causes:
        yield from _cause(cause, diagnosis.alpha, offer)
        yield ""
    if not diagnosis.causes:
        yield from _without_cause(diagnosis)
        yield ""
    yield from judging_parts(diagnosis.judging)
    if rows := beyond_removals(diagnosis):
        yield from (facts(*rows), "")
    if pulls := notable_pulls(diagnosis):
        yield safe("Estimated pull of single pieces on the rate. These are estimates, not evidence.", "bold")
        rows = [(f"{pull.estimate:+.0%}", f'"{one_line(pull.text)}" ({interval_of(pull)})') for pull in pulls]
        yield from (Padding(facts(*rows), (0, 0, 0, 2)), "")
    if diagnosis.needed:
        yield safe(
            "Needed inputs. These are not causes: without one, the agent asks, looks again or has no task.", "bold"
        )
        for needed in diagnosis.needed:
            without = f"without it, {needed.stalls}/{needed.samples} replies stalled, such as {needed.instead}"
            yield _listed(needed.pieces, without)
        yield ""
    if diagnosis.untested and not diagnosis.dry_run:
        yield safe("Not tested", "bold")
        yield from (_listed([piece]) for piece in diagnosis.untested[:_LISTED])
        yield safe(f"  and {len(diagnosis.untested) - _LISTED} more\n") if len(diagnosis.untested) > _LISTED else ""
    drift, stopped = diagnosis.drift, diagnosis.stopped
    yield facts(
        ("Drift", drift and f"The rate moved during the experiment, from {drift.before} to {drift.after}."),
        ("Stopped", stopped and stop_text(stopped)),
        *(("Note", note) for note in diagnosis.notes if note not in diagnosis.warnings),
        *bill_rows(diagnosis.bill),
    )


def notable_pulls(diagnosis: Diagnosis) -> list[Pull]:
    """Picks the pulls that say more than the causes do: a set's own, and other large ones, strongest first."""
    in_a_set = {piece.id for cause in diagnosis.causes if cause.kind == "set" for piece in cause.pieces}
    proved = {piece.id for cause in diagnosis.causes for piece in cause.pieces} - in_a_set
    others = [p for p in diagnosis.pulls if p.piece not in in_a_set | proved and abs(p.estimate) >= _NOTABLE]
    own = [pull for pull in diagnosis.pulls if pull.piece in in_a_set]
    return sorted([*own, *sorted(others, key=lambda p: -abs(p.estimate))[:_LISTED]], key=lambda p: -p.estimate)


def split_pulls(diagnosis: Diagnosis) -> tuple[list[Pull], list[Pull]]:
    """Gives the few largest pulls of either sign and then all the others, each from the highest down."""
    by_size = sorted(diagnosis.pulls, key=lambda pull: -abs(pull.estimate))
    largest, others = (sorted(part, key=lambda pull: -pull.estimate) for part in (by_size[:_LISTED], by_size[_LISTED:]))
    return largest, others


def interval_of(pull: Pull) -> str:
    return f"80% interval {pull.low:+.0%} to {pull.high:+.0%}"


def heading_of(cause: Cause) -> str:
    kind = _RESTATED if cause.restated else CAUSE_KINDS.get(cause.kind)
    return f"Cause found: {kind}." if kind else "Cause found."


def arms_of(cause: Cause) -> tuple[str, str]:
    """Names the two sides of a cause's evidence."""
    several = ("With all", "Without one" if cause.kind == "joint" else "With none")
    return _ARMS.get(cause.kind, several if len(cause.pieces) > 1 else ("With it", "Without it"))


def source_row(piece: Piece) -> tuple[str, object]:
    return "Written in" if piece.source and piece.source.file else "Document", piece.source


def place_of(cause: Cause, piece: Piece) -> str:
    """Says what a piece is to a restated cause."""
    if piece is cause.pieces[0]:
        return "Source"
    return "Restated by the agent" if piece.role in AGENT_ROLES else "Repeated"


def beyond_removals(diagnosis: Diagnosis) -> list[tuple[str, str]]:
    """Lists the odd replies, what else was tried, what was not, and the next step where no cause was found."""
    rows = [("Near match", f"{_near(each)}, counted as the recorded call") for each in diagnosis.near_matches[:_LISTED]]
    if diagnosis.unusable and not diagnosis.hidden:
        rows.append(("Unusable", f"{flaw_counts(diagnosis.unusable)}. These replies spoke for no verdict."))
    rows += [("Also tried", f"{each.change}: true in {each.rate}") for each in diagnosis.varied]
    if diagnosis.not_varied:
        rows.append(("Not varied", f"{'; '.join(diagnosis.not_varied)}. Nothing is claimed of these."))
    if rule := diagnosis.instruction:
        effect = f"It was not shown to stop the reply. With it the check was true in {rule.rate}."
        if shown := rule.evidence:
            effect = f"It lowers the rate from {shown.control} to {shown.treated}; "
            effect += f"corrected p = {shown.corrected_p_value:.2g}."
        rows += [("Rule added", rule.text), ("Its effect", effect)]
    if diagnosis.verdict == "no_cause":
        grade = (
            "Check that the job still gets done with this rule: report.fix(done=...), or the fix command with --done, "
            "where done says what a right reply is."
        )
        others = (
            'Try a rule of your own or another model: report.fix("...", try_models="..."), or the fix command with '
            "--rule and --try-model."
        )
        rows.append(("Next", grade if rule and rule.evidence else others))
    return rows


def _near(kind: Behaviour) -> str:
    return f"{kind.reply}, {counted(kind.count, 'time')}"


def _cause(cause: Cause, alpha: float, offer: bool) -> Iterator[RenderableType]:
    yield safe(heading_of(cause), "bold red")
    if cause.kind == "length":  # its words do not matter, and there are many
        yield Padding(facts(("Text", extent_of(cause)), *_evidence(cause, alpha, offer)), (1, 0, 0, 2))
        return
    for i, piece in enumerate(cause.pieces):
        yield Padding(_in_place(piece), (1, 0, 1, 2))
        rows: list[tuple[str, object]] = [
            (place_of(cause, piece) if cause.restated else "Where", " > ".join(piece.trail)),
            source_row(piece),
        ]
        if cause.piece_evidence:
            own = cause.piece_evidence[i]
            arms = ("with it", "without it") if cause.kind == "joint" else ("with it alone", "with none of them")
            counts = [f"{r.hits}/{r.samples} {arm}" for r, arm in zip((own.control, own.treated), arms, strict=True)]
            rows.append(("This piece", f"{', '.join(counts)}; corrected p = {own.corrected_p_value:.2g}"))
        last = i == len(cause.pieces) - 1
        yield Padding(facts(*rows, *(_evidence(cause, alpha, offer) if last else ())), (0, 0, 0, 2))


def _evidence(cause: Cause, alpha: float, offer: bool) -> list[tuple[str, object]]:
    evidence: Evidence = cause.evidence
    rows: list[tuple[str, object]] = [
        *zip(arms_of(cause), (evidence.control, evidence.treated), strict=True),
        (
            "p-value",
            f"{evidence.p_value:.2g} (one-sided Fisher), {evidence.corrected_p_value:.2g} corrected; alpha {alpha:g}",
        ),
        *(("Instead", f"{kind.reply}, {counted(kind.count, 'time')}") for kind in evidence.instead[:3]),
    ]
    if cause.at_recorded_settings:
        rows.append(("As recorded", as_recorded(cause.at_recorded_settings)))
    if cause.written_by and offer:
        rows.append(
            ("Upstream", f"model call {cause.written_by} wrote this. Trace it with report.follow(), or --follow.")
        )
    return rows


def extent_of(cause: Cause) -> str:
    """Says how much text a cause holds, and where."""
    places = list(dict.fromkeys(piece.trail[0] for piece in cause.pieces))
    more = f" and {counted(len(places) - _LISTED, 'more place')}" if len(places) > _LISTED else ""
    size = counted(sum(len(piece.text) for piece in cause.pieces), "character")
    return f"{size}, in {', '.join(places[:_LISTED])}{more}"


def as_recorded(recorded: RecordedSettings) -> str:
    flips = f"removing it flips the reply, to {recorded.reply_without}"
    stays = "removing it does not flip the reply" if recorded.bad_with else "the bad reply did not come again"
    return f"at the recorded settings, {flips if recorded.flips else stays}"


def without_cause(diagnosis: Diagnosis) -> tuple[str, str]:
    """The heading and the explanation of a diagnosis that names no cause."""
    baseline = diagnosis.baseline
    if diagnosis.dry_run:
        return "Dry run: nothing was sent.", ""
    if diagnosis.verdict == "no_cause" and diagnosis.spread:
        return "No cause in a few sentences.", (
            f"The check is true in {baseline}. No few pieces were found to carry that rate, but removing nearly "
            "everything does move it. So the reply comes from the context as a whole, and is not the model's default."
        )
    if diagnosis.verdict == "no_cause":
        return "No cause in the context: the model does this by default.", (
            f"The check is true in {baseline}, and stays so without every piece that the agent can spare. Had "
            f"that stopped {diagnosis.smallest_effect:.0%} or more of these replies, it would have been seen."
        )
    if diagnosis.verdict == "not_reproduced":
        return "Not reproduced.", (
            f"The check was true in {baseline.hits} of {baseline.samples} reruns, so its rate is below "
            f"{diagnosis.upper_bound:.1%}. If the call came from another model or setting, rerun on that one."
        )
    seen = f"On the whole context the check was true in {baseline}. " if baseline.samples else ""
    if diagnosis.hidden:
        return "Inconclusive.", seen + diagnosis.hidden
    more = f"An answer would take roughly {diagnosis.extra_samples} more samples."
    return "Inconclusive.", seen + (
        "The rate moved, so try again once the provider is steady." if diagnosis.drift else more
    )


def _without_cause(diagnosis: Diagnosis) -> Iterator[RenderableType]:
    heading, meaning = without_cause(diagnosis)
    unsure = diagnosis.verdict == "inconclusive" and not diagnosis.dry_run
    yield safe(heading, "bold yellow" if unsure else "bold")
    if meaning:
        yield safe(meaning)
    if unsure and diagnosis.suspects:
        yield safe("\nLeading suspects, none of them confirmed", "bold")
        for suspect in diagnosis.suspects:
            them = "it" if len(suspect.pieces) == 1 else f"these {len(suspect.pieces)} together"
            yield _listed(suspect.pieces, f"the search gives {them} {suspect.probability:.0%}")


def _in_place(piece: Piece) -> Text:
    """A piece amid its neighbouring text, between marks that show where there is no colour."""
    marked = safe(f">>>{shorten(piece.text, 1200)}<<<", "bold red")
    return Text.assemble(safe(piece.before.lstrip(), "dim"), marked, safe(piece.after.rstrip(), "dim"), overflow="fold")


def _listed(pieces: Sequence[Piece], remark: str | None = None) -> RenderableType:
    lines = []
    for piece in pieces[:_LISTED]:
        lines += [safe(f'"{shorten(one_line(piece.text), 160)}"'), safe("  " + " > ".join(piece.trail), "dim")]
    return Padding(Group(*lines, *([Padding(safe(remark), (0, 0, 0, 2))] if remark else [])), (0, 0, 0, 2))


def _kinds(samples: SampleSet) -> Iterator[tuple[str, str]]:
    """Lists the commonest kinds of reply, how many are left, and the values on which texts disagree."""
    total, shown, rest = len(samples.replies), samples.behaviours[:_KINDS_SHOWN], samples.behaviours[_KINDS_SHOWN:]
    for kind in shown:
        yield f"{kind.count}/{total}", str(kind.reply) if kind.reply.calls else f"text: {at_length(kind.reply)}"
    if rest:
        yield f"{sum(kind.count for kind in rest)}/{total}", f"{counted(len(rest), 'other kind')}, in .behaviours"
        texts = [reply.text for reply in samples.replies if not (reply.calls or object_in(reply.text))]
        values = [value for text in texts for value in values_in(text)]
        names = {value.identity: value.text for value in values}
        counts = Counter(value.identity for value in values)
        if differing := [f"{names[key]} in {n}" for key, n in counts.most_common() if 1 < n < len(texts)]:
            yield "Stated", "; ".join(differing[:_KINDS_SHOWN])


def render_samples(samples: SampleSet) -> RenderableType:
    rows = facts(
        ("Step", f"{samples.span_id}, on {samples.model}"),
        *_kinds(samples),
        ("Check", samples.check),
        ("True in", samples.rate),
        *(("Near match", f"{_near(each)}, not counted as true") for each in samples.near_matches[:_LISTED]),
        ("Stopped", samples.stopped),
        *(("Note", note) for note in samples.notes if note not in samples.warnings),
        *bill_rows(samples.bill),
    )
    return Group(*warnings_first(samples.warnings), *judging_parts(samples.judging), rows)
