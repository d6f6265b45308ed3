"""Find the sentence that made an AI agent go wrong, by experiment.

import runtape_sdk as runtape
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runtape_sdk.api.ablate import Fixes, Report
    from runtape_sdk.api.compare import Blame, CompareReport, compare, compare_async
    from runtape_sdk.api.diff import Diff, diff
    from runtape_sdk.api.replay import Replay, ResumedRun, Samples, replay
    from runtape_sdk.api.store import (
        GrepReport,
        KeptResult,
        PruneReport,
        grep,
        label,
        load,
        load_result,
        prune,
        results,
        runs,
    )
    from runtape_sdk.api.triage import Triage, triage, triage_async
    from runtape_sdk.api.view import Page, view
    from runtape_sdk.capture.decorators import LiveRun, tool, trace
    from runtape_sdk.capture.retrieval import retrieved
    from runtape_sdk.core.budget import Budget
    from runtape_sdk.core.checks import Check, answered, called, judged, never_called, says
    from runtape_sdk.core.errors import (
        BadOption,
        CannotReplay,
        ProviderError,
        RuntapeError,
        UnknownReference,
        UnreadableFile,
    )
    from runtape_sdk.core.redaction import personal_data, redact
    from runtape_sdk.core.reply import Reply, ToolCall
    from runtape_sdk.core.resumed import ReplayMiss
    from runtape_sdk.core.run import Run, Step
    from runtape_sdk.core.version import __version__
    from runtape_sdk.executors.keys import gateway

# Each name is loaded on first use, since pytest imports this package in every run, for its plugin.
_NAMES = {
    "api.ablate": ["Fixes", "Report"],
    "api.compare": ["Blame", "CompareReport", "compare", "compare_async"],
    "api.diff": ["Diff", "diff"],
    "api.replay": ["Replay", "ResumedRun", "Samples", "replay"],
    "api.store": [
        "GrepReport",
        "KeptResult",
        "PruneReport",
        "grep",
        "label",
        "load",
        "load_result",
        "prune",
        "results",
        "runs",
    ],
    "api.triage": ["Triage", "triage", "triage_async"],
    "api.view": ["Page", "view"],
    "capture.decorators": ["LiveRun", "tool", "trace"],
    "capture.retrieval": ["retrieved"],
    "core.budget": ["Budget"],
    "core.checks": ["Check", "answered", "called", "judged", "never_called", "says"],
    "core.errors": ["BadOption", "CannotReplay", "ProviderError", "RuntapeError", "UnknownReference", "UnreadableFile"],
    "core.redaction": ["personal_data", "redact"],
    "core.reply": ["Reply", "ToolCall"],
    "core.resumed": ["ReplayMiss"],
    "core.run": ["Run", "Step"],
    "core.version": ["__version__"],
    "executors.keys": ["gateway"],
}

__all__ = [
    "BadOption",
    "Blame",
    "Budget",
    "CannotReplay",
    "Check",
    "CompareReport",
    "Diff",
    "Fixes",
    "GrepReport",
    "KeptResult",
    "LiveRun",
    "Page",
    "ProviderError",
    "PruneReport",
    "Replay",
    "ReplayMiss",
    "Reply",
    "Report",
    "ResumedRun",
    "Run",
    "RuntapeError",
    "Samples",
    "Step",
    "ToolCall",
    "Triage",
    "UnknownReference",
    "UnreadableFile",
    "__version__",
    "answered",
    "called",
    "compare",
    "compare_async",
    "diff",
    "gateway",
    "grep",
    "judged",
    "label",
    "load",
    "load_result",
    "never_called",
    "personal_data",
    "prune",
    "redact",
    "replay",
    "results",
    "retrieved",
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
