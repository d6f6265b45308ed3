"""Find the sentence that made an AI agent go wrong, by experiment.

```py
import runtape_sdk as runtape
```

Start from `replay` for [a bad call](#a-bad-call), from `says` or `judged` for [a wrong answer](#a-wrong-answer), from
`compare` for [a change before it ships](#a-change-before-it-ships), and from `triage` for
[many failures](#many-failures).

## What is promised

A program that uses only the following keeps working in every later release:

- the names in this reference, with their arguments and defaults
- the fields of results that are listed here, as attributes and as JSON, and the words that a `verdict` or `kind` may be
- [the commands](cli.md) with their flags and exit codes, and the arguments of [the MCP tools](mcp.md)
- [the stored formats](formats.md)

A release may add to these, and may reword reports and messages. Any module, member or argument that is not listed is
internal, and so are the constructors of results. A third party's integration may import everything that is listed.

## Conventions

A *sample* is one model reply. A *piece* is a part of a request that can be removed. A *replay* runs the agent's code
against the recording of a run, which is its *tape*.

These arguments mean the same wherever they appear, unless an entry says otherwise:

- `runs`, `good`, `bad`: A run, its id or a prefix of that, a file, a folder, or a list of those.
- `check`: Says which replies are bad. It is a `Check`, a tool's name, a compiled pattern, or a function of the `Reply`.
- `grader`: A function that returns true if a run passed.
- `budget`: A `Budget`, or an integer. The integer counts replays for `patch` and `baselines`, steps for `trace`, and
  model samples elsewhere.
- `dry_run`: Send nothing and run no tool. The result's `bill` then has the `likely` cost and the `most`.
- `progress`: A function that is called with the stage, as text, and the `Bill` so far.
- `model`: The model to use instead of the recorded one. It is a name or, except in `patch`, `reproduce`, `load` and
  `runs`, [a function or a model object](providers.md).
- `base_url`: The endpoint to use instead of the recorded one. It receives your API key.
- `temperature`: The temperature to sample at.
- `concurrency`: The most requests to send at the same time.
- `cache`: Whether to reuse samples that were already paid for, and to keep new ones.
- `tier`: `"flex"` uses the provider's slower and cheaper service tier.
- `allow_hosted_tools`: Allow tools that the provider runs itself, such as web search, to run again.
- `alpha`: The accepted chance of a false positive.
- `seed`: Seeds the search's random choices. It is not sent to the model.

A result prints as a report, and its methods offer the next step. Its fields come from a frozen pydantic model,
`result.data`, which you can serialise. These fields mean the same in every result that has them:

- `result_id`: The id by which `load_result` and `runtape-sdk view` find it, or None if it was not kept.
- `run_id`, `span_id`: The run and the step that it is about.
- `model`, `check`: The model that was sampled, and the check in words.
- `bill`: What was paid for.
- `stopped`: Why the work ended early, or None if it did not.
- `notes`, `warnings`: Remarks for the reader. The warnings are those notes that put the whole result in doubt.

A call that waits for a model has an async form, with the same arguments and `_async` after its name. The plain form
also works inside a running event loop.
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
