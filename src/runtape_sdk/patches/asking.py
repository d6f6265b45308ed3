"""Patches that a model proposes. It is shown the run's own request at a suspect step, and told that the run failed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.interventions import AddRule
from runtape_sdk.core.linking import link_tools
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.engine import Engine
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.resend import Resender
from runtape_sdk.patches.case import Case
from runtape_sdk.patches.edits import Edit, Proposal

_STEPS_ASKED_ABOUT = 3
_REVIEW = (
    "A review found that this task was not completed correctly. At this point you {did}, which may be the mistake. "
    "Check the request, the rules and the tool results again, and then make the tool call that is right."
)


@dataclass(frozen=True)
class Asking:
    samples: int
    model: str | None = None
    base_url: str | None = None
    allow_hosted_tools: bool = False

    def __post_init__(self) -> None:
        if type(self.samples) is not int or self.samples < 0:
            raise BadOption(f"ask_model is the number of proposals to pay for, not {self.samples!r}.")

    def resender(self, point: Point) -> Resender:
        return Resender(point, model=self.model, base_url=self.base_url, allow_hosted_tools=self.allow_hosted_tools)


def ask(
    engine: Engine, asking: Asking, run: Run, steps: Sequence[Step], case: Case, only: frozenset[int] | None
) -> Iterator[Proposal]:
    """The samples are spread over the likeliest suspects and the last reply, where a call may be missing."""
    links = link_tools(run)
    ranked = sorted(range(len(steps)), key=lambda at: -case.suspicions[at].share)
    places = [(at, links[steps[at].span_id].step) for at in ranked if steps[at].span_id in links]
    places = [(at, step) for at, step in places if (case.suspicions[at].share if only is None else at in only)]
    places = places[:_STEPS_ASKED_ABOUT]
    last = next((step for step in reversed(run.steps) if step.kind == "model"), None)
    if last and last.reply and not last.reply.calls and (only is None or len(steps) in only):
        places.append((len(steps), last))
    if not places:
        raise CannotReplay(f"Run {run.id} has no recorded model call to ask for a proposal. Leave out ask_model.")
    left = asking.samples
    if (limit := engine.ledger.budget.samples) is not None:
        left = min(left, limit - engine.bill.samples)
    for number, (at, step) in enumerate(places):
        count = -(-left // (len(places) - number))
        left -= count
        if not count:
            return
        did = f"called {case.calls[at].name} with {case.calls[at].text}" if at < len(steps) else "called no tool"
        with asking.resender(Point(run, step)) as resender:
            [replies] = engine.sample([(resender.trial([AddRule(text=_REVIEW.format(did=did))]), count)])
        for call in (call for reply in replies for call in reply.calls if call.malformed is None):
            if at < len(steps):
                yield Proposal((Edit.replace(at, call.name, call.arguments),), 0.3)
            yield Proposal((Edit.insert(at, call.name, call.arguments),), 0.1)
