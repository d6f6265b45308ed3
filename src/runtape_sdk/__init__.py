"""Find the sentence that made an AI agent go wrong, by experiment.

import runtape_sdk as runtape
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runtape_sdk.api.ablating import Report
    from runtape_sdk.api.diffing import diff
    from runtape_sdk.api.loading import load, runs
    from runtape_sdk.api.pruning import prune
    from runtape_sdk.api.replays import Replay, replay
    from runtape_sdk.api.results import load_result, results
    from runtape_sdk.api.searching import grep
    from runtape_sdk.api.triaging import Triage, triage, triage_async
    from runtape_sdk.api.viewing import view
    from runtape_sdk.capture.decorators import tool, trace
    from runtape_sdk.core.budget import Budget
    from runtape_sdk.core.checks import Check, called, never_called, says
    from runtape_sdk.core.errors import RuntapeError
    from runtape_sdk.core.redaction import redact
    from runtape_sdk.core.reply import Reply, ToolCall
    from runtape_sdk.core.run import Run, Step
    from runtape_sdk.core.version import __version__

# Each name is loaded on first use, since pytest imports this package in every run, for its plugin.
_NAMES = {
    "api.ablating": ["Report"],
    "api.diffing": ["diff"],
    "api.loading": ["load", "runs"],
    "api.pruning": ["prune"],
    "api.replays": ["Replay", "replay"],
    "api.results": ["load_result", "results"],
    "api.searching": ["grep"],
    "api.triaging": ["Triage", "triage", "triage_async"],
    "api.viewing": ["view"],
    "capture.decorators": ["tool", "trace"],
    "core.budget": ["Budget"],
    "core.checks": ["Check", "called", "never_called", "says"],
    "core.errors": ["RuntapeError"],
    "core.redaction": ["redact"],
    "core.reply": ["Reply", "ToolCall"],
    "core.run": ["Run", "Step"],
    "core.version": ["__version__"],
}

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
    "Triage",
    "__version__",
    "called",
    "diff",
    "grep",
    "load",
    "load_result",
    "never_called",
    "prune",
    "redact",
    "replay",
    "results",
    "runs",
    "says",
    "tool",
    "trace",
    "triage",
    "triage_async",
    "view",
]


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})


if not TYPE_CHECKING:  # a type checker would accept any misspelt name

    def __getattr__(name):
        for module, names in _NAMES.items():
            if name in names:
                globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
