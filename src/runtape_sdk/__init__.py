"""Find the sentence that made an AI agent go wrong, by experiment.

import runtape_sdk as runtape
"""

from runtape_sdk.api.ablating import Report
from runtape_sdk.api.diffing import diff
from runtape_sdk.api.loading import load, runs
from runtape_sdk.api.replays import Replay, replay
from runtape_sdk.capture.decorators import tool, trace
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.checks import Check, called, never_called, says
from runtape_sdk.core.errors import RuntapeError
from runtape_sdk.core.redaction import redact
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.version import __version__

__all__ = [
    "Budget",
    "Check",
    "Replay",
    "Reply",
    "Report",
    "Run",
    "RuntapeError",
    "Step",
    "ToolCall",
    "__version__",
    "called",
    "diff",
    "load",
    "never_called",
    "redact",
    "replay",
    "runs",
    "says",
    "tool",
    "trace",
]
