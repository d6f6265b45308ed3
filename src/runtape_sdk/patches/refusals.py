"""What a policy kept from happening in a run must not happen when its calls are made again in an environment."""

from contextlib import suppress

from runtape_sdk.capture.permits import Permits
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.failures import Failure
from runtape_sdk.core.policy import Policy
from runtape_sdk.core.run import Run
from runtape_sdk.patches.calls import Answer, Call, call_of, tool_steps
from runtape_sdk.store import names


class Refusals:
    def __init__(self, run: Run) -> None:
        steps = tool_steps(run)
        blocked = [step for step in steps if step.failure is Failure.BLOCKED]
        made = [call_of(step) for step in steps if step.failure is not Failure.BLOCKED]
        self._recorded = {call_of(step).key: Answer(step.result, step.error) for step in blocked}
        for call in made:
            self._recorded.pop(call.key, None)
        # Read back, a policy can be stricter than it was: it has lost its functions, and its working directory.
        # So it does not judge a tool of which it would refuse a call that the run did make.
        self._policies = [
            (permits, {call.name for call in made if permits.refusal(call.name, call.arguments)})
            for permits in _policies(run)
        ]

    def of(self, call: Call) -> Answer | None:
        if call.key in self._recorded:
            return self._recorded[call.key]
        for permits, unjudged in self._policies:
            if call.name not in unjudged and (reason := permits.refusal(call.name, call.arguments)):
                return Answer(None, f"Blocked: {call.name} was blocked: {reason}.")
        return None


def _policies(run: Run) -> list[Permits]:
    found = []
    for stored in dict.fromkeys(step.attributes[names.POLICY] for step in run.steps if names.POLICY in step.attributes):
        with suppress(BadOption, ValueError):  # redaction may have broken it
            found.append(Permits(Policy.model_validate_json(stored)))
    return found
