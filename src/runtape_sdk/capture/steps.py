"""Opens agent and tool steps. The decorators and the frameworks' integrations both come through here."""

import os
from typing import Any

from runtape_sdk.capture.integrations import install
from runtape_sdk.capture.recording import Span, current_span
from runtape_sdk.capture.shield import Shield
from runtape_sdk.core.data import Json
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.store import names


def open_agent(name: str, arguments: Json, metadata: Json | None = None, function: str | None = None) -> Span | None:
    """Start a run, or a step of the run that is going on. None when nothing is being recorded."""
    with Shield("starting a run"):
        parent = current_span()
        if parent is not None and parent.recording.ended:
            parent = None  # a task that outlived the run that started it
        if parent is None and os.environ.get("RUNTAPE_DISABLED", "").lower() in ("1", "true", "yes"):
            return None
        install()
        span = Span("agent", name, parent)
        span.attributes[names.AGENT_NAME] = redact_text(name)
        if function:
            span.attributes[names.FUNCTION] = function
        span.set_content(names.ARGUMENTS, arguments)
        span.set_metadata(metadata)
        span.write_start()
        return span
    return None


def open_tool(name: str, arguments: Any, *, mutates: bool | None = None, call_id: str | None = None) -> Span | None:
    """Start a tool step. None outside a run."""
    with Shield("starting a tool step"):
        if (parent := current_span()) is None:
            return None
        span = Span("tool", name, parent)
        described = {names.TOOL_NAME: name, names.TOOL_CALL_ID: call_id, names.MUTATES: mutates}
        span.attributes |= {key: value for key, value in described.items() if value is not None}
        span.set_content(names.TOOL_ARGUMENTS, arguments)
        if mutates:
            span.write_start(durable=True)
        return span
    return None
