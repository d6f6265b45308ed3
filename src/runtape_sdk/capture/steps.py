"""Opens agent steps. The decorators and the frameworks' integrations both come through here."""

import os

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
        if parent is not None and parent.recording.ended and not parent.recording.playback:
            parent = None  # a task that outlived the run that started it
        if parent is None and os.environ.get("RUNTAPE_DISABLED", "").lower() in ("1", "true", "yes"):
            return None
        install()
        if parent is not None and parent.vacant and redact_text(name) == parent.name:
            span, parent.vacant = parent, False
        else:
            span = Span("agent", name, parent)
        span.attributes[names.AGENT_NAME] = redact_text(name)
        if function:
            span.attributes[names.FUNCTION] = function
        span.set_typed(names.ARGUMENTS, names.ARGUMENTS_SHAPE, arguments)
        span.set_metadata(metadata)
        span.write_start()
        return span
    return None
