"""The tool calls of a run, and the run with one of them dropped or done twice."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from runtape_sdk.core.data import Json, map_strings
from runtape_sdk.core.linking import link_tools
from runtape_sdk.core.run import Run
from runtape_sdk.wire.call_items import ID_FIELDS, with_call_edited

_READS = re.compile(
    r"get|list|search|find|look|lookup|read|fetch|check|view|show|describe|retrieve|calculate|calc|count|think|grep|ls"
)
_WRITES = re.compile(
    r"add|apply|approve|book|buy|cancel|charge|close|create|delete|deploy|drop|edit|exchange|forward|grant|insert"
    r"|issue|modify|move|pay|place|post|publish|refund|remove|rename|reset|restart|return|revoke|save|schedule|send"
    r"|set|submit|transfer|update|upload|write"
)


@dataclass(frozen=True)
class Use:
    """One call of a tool. An undecorated tool has no step, and a tool that the code called has no reply."""

    tool: str
    mutates: bool | None
    guessed: bool
    span_id: str | None = None
    asked_in: str | None = None
    position: int = 0
    call_id: str | None = None
    namesakes: int = 0
    """Earlier calls with the same id: some providers use one again."""


def tool_uses(run: Run, actions: Collection[str] | None) -> list[Use]:
    """Those that went through. `actions` names the tools that change something; else their records or names tell."""
    links = link_tools(run)
    steps = {id(links[step.span_id].call): step for step in run.steps if step.span_id in links}
    uses: list[Use] = []
    seen: Counter[str | None] = Counter()
    for step in run.steps:
        found: list[tuple[str, Any, Json]] = []
        for position, call in enumerate(step.reply.calls if step.reply else ()):
            place: Json = {
                "asked_in": step.span_id,
                "position": position,
                "call_id": call.id,
                "namesakes": seen[call.id],
            }
            found.append((call.name, steps.get(id(call)), place))
            seen[call.id] += 1
        if step.kind == "tool" and step.span_id not in links:
            found.append((step.name, step, {}))
        for name, done, place in found:
            if done and (done.error or (isinstance(done.result, str) and done.result.lower().startswith("error"))):
                continue
            known = name in actions if actions is not None else done.mutates if done else None
            mutates = _sounds_like_a_write(name) if known is None else known
            uses.append(Use(name, mutates, known is None, done.span_id if done else None, **place))
    return uses


def _sounds_like_a_write(name: str) -> bool | None:
    for word in re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()):
        if _READS.fullmatch(word) or _WRITES.fullmatch(word):
            return bool(_WRITES.fullmatch(word))
    return None


def without(run: Json, uses: list[Use]) -> Json:
    for use in reversed(uses):  # from the last, so that the positions of the others hold
        run = _replaced(run, use, lambda _: [])
    return run


def twice(run: Json, use: Use) -> Json:
    """The second call stands right after the first, in the same reply."""
    ids = _subtree(run["steps"], use.span_id)
    fresh = {old: hashlib.sha256(old.encode(errors="replace")).hexdigest()[:16] for old in ids}
    fresh |= {use.call_id: f"{use.call_id}_again"} if use.call_id else {}

    def copy(item: Json) -> Json:
        names = [name for name in (*ID_FIELDS, "span_id", "parent_id", "attributes") if name in item]
        return item | {name: map_strings(item[name], lambda text: fresh.get(text, text)) for name in names}

    return _replaced(run, use, lambda items: [*items, *map(copy, items)])


def _subtree(steps: list[Json], root: str | None) -> set[str]:
    within = {root} if root else set()
    for step in steps:
        if step["parent_id"] in within:
            within.add(step["span_id"])
    return within


def _replaced(run: Json, use: Use, edit: Callable[[list[Json]], list[Json]]) -> Json:
    """Edits every trace of a call: its step, the reply that asked for it, and the history in later requests."""
    within = _subtree(run["steps"], use.span_id)
    own = [step for step in run["steps"] if step["span_id"] in within]
    steps: list[Json] = []
    asked = False
    for step in run["steps"]:
        if step["span_id"] in within:
            steps += edit(own) if step is own[0] else []
        elif step["span_id"] == use.asked_in:
            asked, calls, at = True, list(step["reply"]["calls"]), use.position
            earlier = sum(call["id"] == use.call_id for call in calls[:at])
            calls[at : at + 1] = edit(calls[at : at + 1])
            if calls or step["reply"]["text"]:
                response = with_call_edited(step["result"], use.call_id, earlier, edit)
                steps.append(step | {"reply": step["reply"] | {"calls": calls}, "result": response})
        elif asked and step["kind"] == "model":
            steps.append(step | {"arguments": with_call_edited(step["arguments"], use.call_id, use.namesakes, edit)})
        else:
            steps.append(step)
    return run | {"steps": steps}
