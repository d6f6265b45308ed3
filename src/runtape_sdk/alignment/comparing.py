"""One good run against one bad run."""

from collections import Counter
from itertools import zip_longest

from runtape_sdk.alignment.aligning import Row, align
from runtape_sdk.alignment.describing import Describer
from runtape_sdk.alignment.moves import Track
from runtape_sdk.alignment.persistence import Judgement, differs
from runtape_sdk.alignment.result import Comparison, Healed, Key
from runtape_sdk.alignment.upstream import Upstream
from runtape_sdk.patches.environment import Environment


def compare(good: Track, bad: Track, key: Key, threshold: float, environment: Environment | None) -> Comparison:
    rows = align(good.counted, bad.counted, key)
    judgement = Judgement(rows, good, bad, environment)
    upstream = Upstream(rows, good, bad)
    lasting = judgement.lasting
    chain = upstream.chain(lasting[0]) if lasting else []
    blamed = {*lasting, *chain, *(read for row in lasting for read in upstream.feeding_reads(row))}
    coverage = _coverage(rows, blamed)
    pair = Comparison(
        good_run=good.run.id,
        bad_run=bad.run.id,
        coverage=coverage,
        aligned=coverage >= threshold,
        same_final_state=good.end == bad.end if judgement.comparable else None,
    )
    if not pair.aligned:
        return pair

    describe = Describer(rows, bad, upstream, judgement.comparable)
    writes = [describe(*group) for group in _with_replacements(lasting, rows)]
    found = [describe(chain[0]), *writes] if len(chain) > 1 else writes
    return pair.model_copy(
        update={
            "divergence": found[0] if found else None,
            "leads_to": writes[0] if len(chain) > 1 else None,
            "later": tuple(writes[1:]),
            "healed": tuple(
                _healed(row, why)
                for row, why in judgement.healed.items()
                if row not in blamed and (row.bad or not row.twin)
            ),
            "ignored": _ignored(rows, good, bad),
        }
    )


def _coverage(rows: list[Row], blamed: set[Row]) -> float:
    """The share of the calls that have a counterpart, among those that should have one.

    A call that heals needs none. Nor does what one run goes on to do after the other has stopped acting: a run that
    stops early is a clear divergence, and no sign that the two are unrelated.
    """
    paired = sum(len(row.moves) for row in rows if row.paired or row.twin)
    if not paired and any(row.good for row in rows) and any(row.bad for row in rows):
        return 0.0
    last = max((position for position, row in enumerate(rows) if row.paired or row.twin), default=-1)
    inner = [row for row in rows[: last + 1] if row in blamed and not row.paired and not row.twin]
    tail = [row for row in rows[last + 1 :] if row in blamed]
    both_go_on = any(row.good for row in tail) and any(row.bad for row in tail)
    unpaired = len({row.moves[0].action for row in inner + tail * both_go_on})  # a loop counts once
    return paired / (paired + unpaired) if unpaired else 1.0


def _with_replacements(lasting: list[Row], rows: list[Row]) -> list[list[Row]]:
    """Between two paired writes, a missing write and an extra one are one event: this in place of that."""
    stretch, stretches = 0, {}
    for row in rows:
        stretch += row.paired and row.writes
        stretches[row] = stretch
    groups: list[list[Row]] = []
    for row in lasting:
        lone = (g for g in groups if len(g) == 1 and not g[0].paired and stretches[g[0]] == stretches[row])
        if not row.paired and (group := next((g for g in lone if bool(g[0].good) != bool(row.good)), None)):
            group.append(row)
        else:
            groups.append([row])
    return groups


def _healed(row: Row, why: str) -> Healed:
    good = row.twin.good if row.twin else row.good
    return Healed(why=why, good=good.shown() if good else None, bad=row.bad.shown() if row.bad else None)


def _ignored(rows: list[Row], good: Track, bad: Track) -> dict[str, int]:
    counts: Counter[str] = Counter(move.cosmetic for move in (*good.moves, *bad.moves) if move.cosmetic)
    for row in rows:
        if row.good and row.bad:
            counts["call ids"] += row.good.call.id != row.bad.call.id
            if not differs(row):
                counts["reworded arguments"] += row.good.call.arguments != row.bad.call.arguments
                counts["results with the same code"] += row.good.result != row.bad.result
    said = ([step.reply.text for step in track.run.steps if step.reply and step.reply.text] for track in (good, bad))
    counts["replies in other words"] = sum(one != other for one, other in zip_longest(*said))
    return dict((+counts).most_common())
