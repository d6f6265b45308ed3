"""Opens agent steps, with their policies, budgets and state hooks."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opentelemetry.trace import get_current_span

from runtape_sdk.capture.audit_hook import enforce_in_tools
from runtape_sdk.capture.exporting import collector_setting
from runtape_sdk.capture.from_arguments import About
from runtape_sdk.capture.guarding import IMPOSED, Guards, Limits, Meter
from runtape_sdk.capture.integrations import install
from runtape_sdk.capture.own_errors import LogErrors
from runtape_sdk.capture.policy import PolicyChecker
from runtape_sdk.capture.recording import REAL_RUNS, RealRuns, Span, StateHook, running_span
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.importing import refuse_run_on_import
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.core.state_hash import CONSUMES, STATE_BEFORE
from runtape_sdk.core.switches import switch
from runtape_sdk.store import names
from runtape_sdk.store.locks import this_process


def open_agent(
    name: str,
    arguments: Json,
    about: About,
    function: str | None = None,
    limits: tuple[Limits, ...] = (),
) -> Span | None:
    """Start a run, or a step of the run that is going on. None when there is nothing to record and nothing to guard."""
    refuse_run_on_import(name)
    outer = running_span()
    guards = outer.guards if outer else None
    span = None
    with LogErrors("starting a run"):
        span = _recorded(outer, name, arguments, about, function)
    if span is None:
        if not (limits or guards or IMPOSED.get()):
            return None
        install()
        span = Span("agent", name, None, Path()).unrecorded()
    span.guards = guards  # also for a run that a task or a fork begins, when the run that it came from is out of reach
    impose(span, (*IMPOSED.get(), *limits) if span.parent is None and span is not outer else limits)
    span.write_start()
    if span.parent is None and span is not outer and span.recording.writer.kept:
        RealRuns.begun += 1
        REAL_RUNS[span.recording.id] = span.recording  # last, so that an interrupted start leaves nothing behind
    return span


def _recorded(parent: Span | None, name: str, arguments: Json, about: About, function: str | None) -> Span | None:
    if parent is not None and parent.recording.ended and not parent.recording.playback:
        parent = None  # a task that outlived the run that started it
    forked_from = None
    if parent is not None and parent.recording.is_inherited:
        parent, forked_from = None, parent
    if parent is None and switch("RUNTAPE_DISABLED", default=False):
        return None
    install()
    if parent is not None and parent.vacant and redact_text(name) == parent.name:
        span, parent.vacant = parent, False
    else:
        span = Span("agent", name, parent)
        if parent is None:
            _begin_run(span)
        if forked_from and forked_from.recording.writer.kept:
            span.note_fork(forked_from)
    span.attributes[names.AGENT_NAME] = redact_text(name)
    if function:
        span.attributes[names.FUNCTION] = function
    span.set_typed(names.ARGUMENTS, names.ARGUMENTS_SHAPE, arguments)
    span.set_metadata(about.metadata)
    if about.conversation is not None:
        span.set_conversation(about.conversation)
    for note in about.notes:
        span.note(note)
    if span.parent and span.recording.recognise:
        span.recording.recognise(span)
    return span


def _begin_run(root: Span) -> None:
    root.attributes[names.PROCESS] = this_process()
    if (enclosing := get_current_span().get_span_context()).is_valid:
        root.attributes[names.ENCLOSING_TRACE] = f"{enclosing.trace_id:032x}"
    if collector_setting():
        root.recording.writer.unsaved = []


def impose(span: Span, limits: tuple[Limits, ...]) -> None:
    """Put an agent step under more policies and budgets."""
    for each in limits:
        held = span.guards or Guards()
        policies = [PolicyChecker(each.policy)] if each.policy else []
        meters = (Meter(each.budget),) if each.budget else ()
        span.guards = Guards((*held.policies, *policies), (*held.meters, *meters))
        span.meters += meters
        if each.policy:
            enforce_in_tools(policies[0])
            span.attributes[names.POLICY] = redact_text(each.policy.model_dump_json(exclude_defaults=True))
        if each.budget:
            span.attributes[names.BUDGET] = each.budget.model_dump_json(exclude_none=True)


def checked_hook(state: Any) -> StateHook | None:
    if state is not None and (not callable(state) or inspect.iscoroutinefunction(state)):
        raise BadOption("state= takes a plain function that returns the present state, as in state=lambda: orders.")
    hook: StateHook | None = state
    return hook


def checked_sources(consumes: str | Sequence[str] | None) -> list[str] | None:
    if consumes is None:
        return None
    sources = list(consumes) if isinstance(consumes, list | tuple | set | frozenset) else [consumes]
    if not all(isinstance(source, str) for source in sources):
        raise BadOption(f'consumes= takes names of tools, as in consumes=["get_order"], not {consumes!r:.80}.')
    return sorted(map(str, sources))


def watching(span: Span | None, state: StateHook | None) -> Span | None:
    """Have the state hashed now, and after each tool step inside this agent step."""
    if span is not None and state is not None and span.recording.writer.kept:
        span.state_hook = state
        if not span.recording.recovery:  # by now the world is no longer as the run found it
            span.record_state(STATE_BEFORE)
    return span


def consuming(span: Span | None, sources: list[str] | None) -> Span | None:
    if span is not None and sources is not None:
        span.attributes[CONSUMES] = sources
    return span
