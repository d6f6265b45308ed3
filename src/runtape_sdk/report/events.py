"""What happened to a step besides its result: injected faults, retries, a recovery, an answer that was not real."""

from typing import NamedTuple

from runtape_sdk.core.run import Step
from runtape_sdk.store import names

_ANSWERED_BY = {
    "script": "A script gave this reply, not the model that it names.",
    "stub": "A stub gave this result, and the tool did not run.",
    "intervention": "An intervention gave this result.",
    "user": "This result was given by hand, in a recovery.",
}


class Event(NamedTuple):
    mark: str
    sentence: str


def events_of(step: Step) -> list[Event]:
    faults, source = step.attributes.get(names.FAULTS), str(step.attributes.get(names.SOURCE))
    kinds = dict.fromkeys(map(str, faults)) if isinstance(faults, list | tuple) else {}
    events = [Event(f"fault: {kind}", f"A fault was injected: {kind}.") for kind in kinds]
    if step.retries:
        events.append(Event("retried", f"It was tried again, after: {'; '.join(map(str, step.retries))}"))
    if step.recovery:
        did = "carried this run on" if step.parent_id is None else "made this step"
        events.append(Event(f"recovery {step.recovery}", f"Recovery {step.recovery} {did}."))
    if source in _ANSWERED_BY:
        events.append(Event("by hand" if source == "user" else source, _ANSWERED_BY[source]))
    return events
