"""Runs `sample`, which resends a request and counts what comes back, and holds what larger experiments share."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress

from runtape_sdk.analysis.usable import flaw_counts
from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.checks import Check, near_match_test
from runtape_sdk.core.data import Frozen, Json
from runtape_sdk.core.evidence import Behaviour, Judging, Rate
from runtape_sdk.core.interventions import RequestEdit
from runtape_sdk.core.matching import CallPattern, value_key
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.structured import deciding_fields, object_in
from runtape_sdk.engine.budget import MAX_MONEY
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.executors.forecast import likely_resends, most_resends, with_checking, with_forecast
from runtape_sdk.executors.labels import Labels, judging_of
from runtape_sdk.executors.pricing import UNSEEN
from runtape_sdk.executors.resend import Resend, Resender
from runtape_sdk.wire.base import SAMPLING, WireFormat, without

_NEARLY_GREEDY = 0.15


class SampleSet(Frozen):
    span_id: str
    model: str
    replies: tuple[Reply, ...]
    behaviours: tuple[Behaviour, ...]
    """The kinds of reply, commonest first."""
    check: str | None
    rate: Rate | None
    """How often the check was true, among the usable replies."""
    near_matches: tuple[Behaviour, ...] = ()
    """Replies of which the default check is false only for their spelling."""
    judging: Judging | None = None
    bill: Bill
    """For a dry run, an estimate."""
    dry_run: bool = False
    stopped: StopReason | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Those of the notes that put the whole result in doubt."""


def draw_samples(
    engine: Engine, resender: Resender, edits: Sequence[RequestEdit], count: int, check: Check | None, *, dry_run: bool
) -> SampleSet:
    trial = resender.trial(edits)
    engine.stage, budget = "sampling", engine.ledger.budget
    likely = likely_resends(budget, trial, check, samples=count, requests=-(-count // trial.most_at_once), uncached=1)
    engine.forecast(likely)
    labels = Labels(check, None if dry_run else engine) if check else None
    replies, counted = list[Reply](), list[Reply]()
    if labels:
        labels.require_bad(resender.recorded)
    if not dry_run and not engine.stopped:
        replies = _drawn(engine, trial, count, labels)
        counted = labels.labelled(replies) if labels else replies
    if not replies:
        raise_if_refused(engine, resender)
    notes = rerun_notes(engine, resender)
    if len(counted) < len(replies):
        notes.append(f"{len(replies) - len(counted)} replies are not in the rate, since the check gave no answer.")
    if labels:
        flaws = list(map(labels.screen(resender.recorded).flaw, counted))
        counted = [reply for reply, flaw in zip(counted, flaws, strict=True) if not flaw]
        if any(flaws):
            notes.append(f"Unusable replies are not in the rate: {flaw_counts(Counter(filter(None, flaws)))}.")
    schemas = resender.wire.tool_schemas(trial.request)
    refused, warnings = resender.fidelity.marked("refused"), tuple(resender.fidelity.warnings.values())
    if settings := without(fixed_settings(resender.wire, trial.request), *refused):
        shown = " and ".join(f"{name}={value}" for name, value in settings.items())
        notes.append(f"With {shown}, these replies are near copies of each other and not independent samples.")
    bill = engine.bill
    if dry_run:
        bill = with_forecast(estimated_bill(trial, count, check), likely, most_resends(budget, trial, check, count))
    return SampleSet(
        span_id=resender.span_id,
        model=resender.model,
        replies=tuple(replies),
        behaviours=behaviours(replies, schemas),
        near_matches=behaviours(filter(near_match_test(check, schemas), counted), schemas) if check else (),
        check=check.description if check else None,
        rate=labels.rate(counted) if labels and counted else None,
        judging=judging_of(labels),
        bill=bill,
        dry_run=dry_run,
        stopped=engine.stopped,
        notes=(*warnings, *notes),
        warnings=warnings,
    )


def _drawn(engine: Engine, trial: Resend, count: int, labels: Labels | None) -> list[Reply]:
    """Draws the replies. With a judge it goes in rounds, so that a short budget leaves room for judging them."""
    limit, replies = engine.ledger.budget.samples, list[Reply]()
    if not (labels and labels.judge) or limit is None:
        return engine.sample([(trial, count)])[0]
    with suppress(Stopped):
        while wanted := min(count - len(replies), max(1, (limit - engine.bill.samples) // 2)):
            (drawn,) = engine.sample([(trial, wanted)])
            replies += drawn
            labels.labelled(drawn)
            if len(drawn) < wanted:
                break
    return replies


def rerun_notes(engine: Engine, resender: Resender) -> list[str]:
    """What a reader of any result should know about how its samples came about."""
    notes = [*resender.notes, *resender.fidelity.notes]
    if resender.redacted:
        notes.append("The context was redacted: the model saw placeholders where the recorded call had secrets.")
    if engine.stopped is StopReason.BUDGET:
        notes += [UNSEEN] if engine.ledger.has_unseen else []
        notes += [] if engine.ledger.cap is None else [f"{MAX_MONEY} limits each operation to ${engine.ledger.cap:g}."]
        notes += [] if engine.bill.requests else ["The budget is too small for the next request, so raise it first."]
    if engine.stopped and engine.bill.samples and not (engine.has_cache and resender.key("")):
        notes.append("These samples were not cached, so running it again pays for new ones.")
    if engine.last_error:
        notes.append(f"The provider's last error was: {engine.last_error}")
    return notes


def raise_if_refused(engine: Engine, resender: Resender) -> None:
    """Raises the provider's refusal of the unedited request, since a wrong key or model is no outage."""
    error = engine.last_error
    if error and not error.transient:
        # A spent quota and a request that is too large carry their own advice.
        by_status = {401: resender.sign_in_advice, 402: "", 403: resender.sign_in_advice, 413: ""}
        advice = by_status.get(error.status or 0, "Check the model and endpoint.")
        where = resender.url or "The model"
        said = f"{error}".rstrip()
        said += "" if said.endswith((".", "!", "?")) else "."
        message = f"{where} refused the request for {resender.model}. {said} {advice}".rstrip()
        raise type(error)(message, error.status)


def fixed_settings(wire: WireFormat, request: Json) -> Json:
    """The settings that make reruns near copies of each other."""
    numbers = {
        name: value for name, value in wire.settings(request, *SAMPLING).items() if isinstance(value, int | float)
    }
    limits = {"temperature": _NEARLY_GREEDY, "top_p": _NEARLY_GREEDY}
    return {
        name: value
        for name, value in numbers.items()
        if name in ("seed", "random_seed")
        or (name == "top_k" and value == 1)
        or (name in limits and value < limits[name])
    }


def estimated_bill(trial: Resend, samples: int, check: Check | None = None) -> Bill:
    """Estimates a bill as if each reply were a request of its own, with nothing cached, and were checked once."""
    cost = trial.estimate(1)
    reruns = Bill(
        samples=samples,
        requests=samples,
        input_tokens=cost.usage.input_tokens * samples,
        output_tokens=cost.usage.output_tokens * samples,
        tokens_estimated=True,
        money=None if cost.money is None else cost.money * samples,
    )
    return with_checking(reruns, check)


def behaviours(replies: Iterable[Reply], schemas: Mapping[str, Json]) -> tuple[Behaviour, ...]:
    """Groups replies, commonest first: by their calls, by the fields that matter of an object, or by their words.

    Two texts in different words are two kinds, since nothing here can tell whether they mean the same.
    """
    groups: dict[Hashable, list[Reply]] = {}
    known: list[tuple[CallPattern, ...]] = []
    for reply in replies:
        if calls := reply.calls:
            fits = (p for p in known if len(p) == len(calls) and all(any(map(one.matches, calls)) for one in p))
            if (patterns := next(fits, None)) is None:
                known.append(patterns := tuple(CallPattern(call, schemas) for call in calls))
            groups.setdefault(patterns, []).append(reply)
        else:
            fields = deciding_fields(object_in(reply.text) or {}, {})
            words = " ".join(reply.text.casefold().split()).rstrip(".!")
            groups.setdefault(value_key(fields) if fields else words, []).append(reply)
    found = (Behaviour(reply=members[0], count=len(members)) for members in groups.values())
    return tuple(sorted(found, key=lambda behaviour: -behaviour.count))
