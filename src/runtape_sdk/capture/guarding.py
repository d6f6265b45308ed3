"""The policies and budgets that hold for a step. A span has those of its parent, and an agent may add its own.

Nothing here is behind a Shield: a fault in a guard must stop the call, not let it through.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from runtape_sdk.capture.confinement import confine
from runtape_sdk.capture.integrations import missing_seam
from runtape_sdk.capture.meter import Meter
from runtape_sdk.capture.permits import Permits
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.failures import Blocked, BudgetExceeded, Failure
from runtape_sdk.core.policy import Policy
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.core.run import Endpoint, Step
from runtape_sdk.store import names
from runtape_sdk.wire.formats import wire_format

if TYPE_CHECKING:
    from runtape_sdk.capture.recording import Span


@dataclass(frozen=True)
class Limits:
    """What a user asks for. Each run gets its own `Guards` from it."""

    policy: Policy | None = None
    budget: Budget | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.policy, Policy | None):
            raise BadOption(f"policy= takes a runtape_sdk.guards.Policy, not {self.policy!r:.80}.")
        if not isinstance(self.budget, Budget | None) or (self.budget and self.budget.replays is not None):
            raise BadOption(f"A run's budget= is a Budget of steps, samples, tokens or money, not {self.budget!r:.80}.")


def limits_of(policy: Policy | None, budget: Budget | int | None) -> tuple[Limits, ...]:
    """A bare integer counts steps."""
    budget = Budget(steps=budget) if isinstance(budget, int) else budget
    return () if policy is None and budget is None else (Limits(policy, budget),)


IMPOSED: ContextVar[tuple[Limits, ...]] = ContextVar("runtape_imposed", default=())


@contextmanager
def guarded(policy: Policy | None = None, budget: Budget | int | None = None) -> Iterator[None]:
    """Each run, replay or recovery that starts in the block gets these, on top of its agent's own."""
    token = IMPOSED.set((*IMPOSED.get(), *limits_of(policy, budget)))
    try:
        yield
    finally:
        IMPOSED.reset(token)


@dataclass(frozen=True)
class Guards:
    permits: tuple[Permits, ...] = ()
    meters: tuple[Meter, ...] = ()

    def permit(self, tool: str, arguments: Any) -> None:
        for permits in self.permits:
            if reason := permits.refusal(tool, arguments):
                raise Blocked(redact_text(f"{tool} was blocked: {reason}."))

    def count(self, kind: str, name: str) -> None:
        for meter in self.meters:
            if reason := meter.refusal(kind):
                raise BudgetExceeded(f"{name} was not called: {reason}.")

    def admit_model(self, span: "Span", request: Json) -> None:
        """Once for each step, however often its client tries."""
        if span.admitted:
            return
        span.request = span.request or request
        if self.permits and (seam := missing_seam()):  # the reply could ask for a tool that would run unchecked
            raise Blocked(
                f"The installed {seam.library} has no {seam.attribute}, so a policy cannot hold for {seam.captures}. "
                "Upgrade runtape-sdk, or use a version of that library that `runtape-sdk doctor` accepts."
            )
        endpoint = Endpoint.model_validate_json(span.attributes[names.ENDPOINT])
        # The provider runs these itself, so the offer is the last moment at which they can be stopped.
        for hosted in wire_format(endpoint.format).hosted_tools(request) if self.permits else ():
            name = hosted.removeprefix("the MCP server ")
            if reason := next(filter(None, (permits.tool_refusal(name) for permits in self.permits)), None):
                raise Blocked(f"The request offers the provider's own tool {name}, and was blocked: {reason}.")
        for meter in self.meters:
            meter.require_price(endpoint, str(request.get("model") or span.name))
        self.count("model", span.name)
        span.admitted = True

    def pay(self, endpoint: Endpoint, request: Json, response: Json) -> None:
        for meter in self.meters:
            meter.pay(endpoint, str(request.get("model")), request, response)

    def carry_over(self, step: Step) -> None:
        """Count a step that an earlier process of this run has made."""
        for meter in self.meters:
            meter.count(step.kind)
        if step.endpoint and isinstance(step.result, dict) and step.error is None:
            self.pay(step.endpoint, step.arguments or {"model": step.name}, step.result)


def impose(span: "Span", limits: tuple[Limits, ...]) -> None:
    """Put an agent step under more policies and budgets."""
    for each in limits:
        held = span.guards or Guards()
        permits = [Permits(each.policy)] if each.policy else []
        meters = (Meter(each.budget),) if each.budget else ()
        span.guards = Guards((*held.permits, *permits), (*held.meters, *meters))
        span.meters += meters
        if each.policy:
            confine(permits[0])
            span.attributes[names.POLICY] = redact_text(each.policy.model_dump_json(exclude_defaults=True))
        if each.budget:
            span.attributes[names.BUDGET] = each.budget.model_dump_json(exclude_none=True)


def settle(span: "Span") -> None:
    """At the end of an agent step that has budgets of its own."""
    priced = (meter for meter in span.meters if meter.budget.money is not None)
    span.attributes[names.SPENT] = next(priced, span.meters[0]).spent.model_dump_json(exclude_defaults=True)
    if any(meter.overspent for meter in span.meters):
        span.attributes.setdefault(names.FAILURE, Failure.BUDGET_EXCEEDED.value)
