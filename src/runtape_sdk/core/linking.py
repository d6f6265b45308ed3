"""Links each tool step to the model call that asked for it."""

from typing import NamedTuple

from runtape_sdk.core.data import compact
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.written_calls import is_written, written_values


class Asked(NamedTuple):
    """One tool call in a model's reply."""

    step: Step
    call: ToolCall


def link_tools(run: Run) -> dict[str, Asked]:
    """For each tool step's span id, the call that it carried out. Steps that no model asked for are left out."""
    waiting: dict[str, list[Asked]] = {}
    links: dict[str, Asked] = {}
    for step in run.steps:
        if step.reply:
            # Reversed, so that a search from the end meets the newest reply's calls in their own order.
            for call in reversed(step.reply.calls):
                waiting.setdefault(call.name, []).append(Asked(step, call))
        elif step.kind == "tool" and (asked := _claim(step, waiting)):
            links[step.span_id] = asked
    return links


def link_written(run: Run, tool: Step) -> Asked | None:
    """The model call that wrote a tool step's call as text, or named it in the arguments of a structured output.

    Agents that run side by side have several replies that could have, so the one with the most of the step's
    arguments is taken, and of those the latest.
    """
    call = ToolCall.parse(tool.name, tool.arguments)
    found: list[tuple[int, Asked]] = []
    side_by_side = any(step.attributes.get("runtape.overlapped") for step in run.steps)
    for step in run.steps:
        if step.span_id == tool.span_id:
            break
        if step.reply and step.parent_id == tool.parent_id and not side_by_side:
            found.clear()  # an agent acts on its latest reply
        for text, asked in _texts(step, call):
            if is_written(tool.name, text):
                found.append((len(written_values(call, text)), Asked(step, asked)))
    return max(reversed(found), key=lambda each: each[0])[1] if found else None


def _texts(step: Step, written: ToolCall) -> list[tuple[str, ToolCall]]:
    reply = step.reply
    return [*((compact(call.arguments), call) for call in reply.calls), (reply.text, written)] if reply else []


def _claim(step: Step, waiting: dict[str, list[Asked]]) -> Asked | None:
    calls = waiting.get(step.name)
    if calls is None:
        # A function need not be named like the tool that the model sees, so its arguments must vouch for it.
        calls = next((c for c in waiting.values() if c and c[-1].call.arguments and _fit(step, c[-1]) == 1), [])
    if not calls:
        return None
    # Ids decide where they exist. Some providers reuse them, so the newest call wins a tie.
    best = max(
        reversed(range(len(calls))),
        key=lambda i: (step.call_id is not None and calls[i].call.id == step.call_id, _fit(step, calls[i])),
    )
    return calls[best] if step.attributes.get("runtape.paused") else calls.pop(best)  # it is made again when resumed


def _fit(step: Step, asked: Asked) -> float:
    """The share of the call's arguments that the tool step received."""
    given = step.arguments if isinstance(step.arguments, dict) else {}
    wanted = asked.call.arguments
    return sum(given.get(key) == value for key, value in wanted.items()) / len(wanted) if wanted else 1.0
