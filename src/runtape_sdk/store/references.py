"""Turns what a user typed into a step."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from runtape_sdk.core.errors import UnknownReference
from runtape_sdk.core.linking import link_tools
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store.catalog import (
    bullets,
    file_named,
    files_calling,
    latest_files,
    may_hold,
    nearest,
    readable_runs,
    require_runs,
    resumed_files,
)
from runtape_sdk.store.folder import run_files, run_id_in, store_root, suite_files

TOOL_PREFIX = "tool:"
_RECENT_RUNS = 20
_SURE_PREFIX = 12  # as a listing shows a run's id. No step's id shares that many digits by chance


class Found(NamedTuple):
    run: Run
    step: Step
    call: ToolCall | None = None
    """Set when the reference names one of the calls in a model step's reply."""


def find_step(reference: str, runs: Sequence[Run] | None = None, also: Sequence[Run] = ()) -> Found:
    """Look in `runs` (oldest first), or else in the store and then in `also`."""
    reference = reference.strip()
    if not reference.removeprefix(TOOL_PREFIX):
        raise UnknownReference("The reference is empty. Give a span id, a prefix of one, or tool:NAME.")
    if runs is not None:
        candidates: Iterable[Run] = reversed(runs)
    else:
        is_id = len(reference) >= _SURE_PREFIX and not reference.startswith(TOOL_PREFIX)
        if is_id and (file := file_named(reference)) and (run := next(readable_runs([file]), None)):
            return Found(run, run.steps[0])
        if not (also or _unlisted_files()):
            require_runs()
        candidates = chain(_stored_runs_with(reference), reversed(also))

    matches: dict[str, Found] = {}
    for run in candidates:
        if reference.startswith(TOOL_PREFIX):
            if found := _latest_call(run, reference.removeprefix(TOOL_PREFIX)):
                return found
            continue
        for found in _by_id(run, reference):
            if reference in (found.step.span_id, found.run.id, found.call and found.call.id):
                return found
            matches.setdefault(found.step.span_id, found)
    if not matches and runs is None and not reference.startswith(TOOL_PREFIX):
        unlisted = _runs_with_id(reference, _unlisted_files())
        matches = {found.step.span_id: found for run in unlisted for found in _by_id(run, reference)}
    if len(matches) == 1:
        return next(iter(matches.values()))
    if matches:
        steps = [str(found.step) for found in matches.values()]
        raise UnknownReference(f"{reference!r} fits {len(steps)} steps. Give more of the id:{bullets(steps)}")
    recent = runs if runs is not None else [*readable_runs(latest_files(_RECENT_RUNS)), *also]
    raise UnknownReference(_not_found(reference, recent))


def _unlisted_files() -> list[Path]:
    """The files of replays and of suites' runs, which only an id finds."""
    return [*resumed_files(), *suite_files(store_root())]


def _stored_runs_with(reference: str) -> Iterator[Run]:
    if reference.startswith(TOOL_PREFIX):
        return readable_runs(files_calling(reference.removeprefix(TOOL_PREFIX)))
    return _runs_with_id(reference, run_files(store_root())[::-1])


def _runs_with_id(text: str, files: list[Path]) -> Iterator[Run]:
    """Only files that hold the text are parsed."""
    needles = [*(f'"{kind}Id":"{text.lower()}' for kind in ("span", "trace")), f'\\"{text}\\"']
    return readable_runs(file for file in files if run_id_in(file).startswith(text.lower()) or may_hold(file, *needles))


def _latest_call(run: Run, name: str) -> Found | None:
    """A tool that is not decorated has no step of its own, so calls in replies count too."""
    links = link_tools(run)
    for step in reversed(run.steps):
        if step.kind == "tool" and step.name == name:
            asked = links.get(step.span_id)
            later = [call for call in asked.step.reply.calls if call.name == name] if asked and asked.step.reply else []
            # Parallel calls start in any order, so "latest" goes by their order in the reply.
            if asked and later and later[-1] is not asked.call:
                twin = next((s for s in run.steps if s.span_id in links and links[s.span_id].call is later[-1]), None)
                return Found(run, twin or asked.step, later[-1])
            return Found(run, step)
        if step.reply and (calls := [call for call in step.reply.calls if call.name == name]):
            return Found(run, step, calls[-1])
    return None


def _by_id(run: Run, reference: str) -> Iterator[Found]:
    if run.id.startswith(reference.lower()):
        yield Found(run, run.steps[0])
    for step in reversed(run.steps):
        if step.span_id.startswith(reference.lower()):
            yield Found(run, step)
        elif step.reply:
            yield from (Found(run, step, call) for call in step.reply.calls if call.id == reference)


def _not_found(reference: str, runs: Sequence[Run]) -> str:
    steps = {step.span_id: step for run in runs for step in run.steps}
    tools = {step.name for step in steps.values() if step.kind == "tool"}
    tools |= {call.name for step in steps.values() if step.reply for call in step.reply.calls}
    name = reference.removeprefix(TOOL_PREFIX)
    if name != reference or (tools and set(name.lower()) - set("0123456789abcdef")):
        near = [TOOL_PREFIX + tool for tool in nearest(name, sorted(tools))]
        forms = "Give tool:NAME, or an id that `runtape-sdk ls` or `show` lists. " if name == reference else ""
        offer = f"The nearest:{bullets(near)}" if near else "No tool was called."
        return f"Nothing matches {reference!r}. {forms}{offer}"
    near = [str(steps[span_id]) for span_id in nearest(name, list(steps))]
    return f"No step has the id {reference!r}. The nearest:{bullets(near)}"
