"""Flags that several commands share, and the functions that read their values."""

import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from runtape_sdk.api.replay import Replay, replay
from runtape_sdk.api.store import load, runs
from runtape_sdk.core.checks import Check, answered, as_check, called, judged, never_called, says
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.importing import import_object as import_object
from runtape_sdk.core.redaction import redact
from runtape_sdk.core.run import Run
from runtape_sdk.core.selection import Selection
from runtape_sdk.engine.engine import DEFAULT_CONCURRENCY
from runtape_sdk.features.ablate.options import DEFAULT_ALPHA
from runtape_sdk.store.catalog import is_path, only_match
from runtape_sdk.store.text import read_json

PAIR = "NAME=VALUE"
Many = list[str] | None


def flag(name: str, text: str, metavar: str | None = None, panel: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel=panel)


def agent_argument_flag(panel: str | None = None) -> Any:
    text = "An argument for the agent, in place of the recorded one. VALUE is JSON, text or @module:object."
    return flag("--arg", text, PAIR, panel)


Reference = Annotated[
    str,
    typer.Argument(
        metavar="REF",
        help="The step: tool:NAME for the latest call of that tool, or a span id, a run id or a file. A prefix of an "
        "id is enough.",
    ),
]
AsJson = Annotated[bool, flag("--json", "Print the result as JSON.")]
From = Annotated[Path | None, flag("--from", "Read runs from this file or folder instead of the store.", "PATH")]
InRun = Annotated[str | None, flag("--run", "Look only in the run with this id or prefix.", "ID")]
ToolsFile = Annotated[
    Path | None, flag("--tools", "Read tool definitions from this JSON file, for a log that lacks them.", "FILE")
]

Model = Annotated[
    str | None,
    flag(
        "--model",
        "Send the requests to this model instead of the recorded one. It also names the model of a log that lacks one.",
        "NAME",
        "Reruns",
    ),
]
BaseUrl = Annotated[
    str | None, flag("--base-url", "Send the requests to this endpoint. It receives your API key.", "URL", "Reruns")
]
UseCache = Annotated[
    bool, flag("--cache/--no-cache", "Reuse samples that were already paid for, and keep new ones.", None, "Reruns")
]
AllowHosted = Annotated[
    bool,
    flag(
        "--allow-hosted-tools",
        "Allow tools that the provider runs itself, such as web search, to run again.",
        None,
        "Reruns",
    ),
]
Redact = Annotated[
    list[str] | None,
    flag(
        "--redact",
        "Also hide text that matches this pattern. Give each redaction rule that the agent used.",
        "REGEX",
        "Reruns",
    ),
]
Temperature = Annotated[float | None, flag("--temperature", "Sample at this temperature.", "T", "Reruns")]
RequestsPerMinute = Annotated[
    float | None, flag("--requests-per-minute", "Send at most this many requests a minute.", "N", "Reruns")
]
Scheduler = Annotated[
    str | None, flag("--scheduler", "Send the requests from the Dask cluster at this address.", "ADDRESS", "Reruns")
]

SampleBudget = Annotated[
    int, flag("--budget", "The most samples to pay for. A sample is one reply of the model.", "N", "Spending")
]
MaxTokens = Annotated[int | None, flag("--max-tokens", "The most tokens to pay for.", "N", "Spending")]
MaxMoney = Annotated[
    float | None,
    flag(
        "--max-money", "The most US dollars to spend. The first limit that is reached ends the work.", "USD", "Spending"
    ),
]
Yes = Annotated[bool, flag("--yes", "Do not ask before work that is likely to cost more than $5.", None, "Spending")]
DryRun = Annotated[bool, flag("--dry-run", "Send nothing, and show the likely and the highest cost.", None, "Spending")]

_CHECKS = "What a bad reply is"
Called = Annotated[str | None, flag("--called", "The reply calls this tool.", "TOOL", _CHECKS)]
Where = Annotated[
    list[str] | None,
    flag("--where", "With --called: the call has this argument. VALUE is JSON or text.", "NAME=VALUE", _CHECKS),
]
NeverCalled = Annotated[str | None, flag("--never-called", "The reply does not call this tool.", "TOOL", _CHECKS)]
Says = Annotated[str | None, flag("--says", "The reply's text matches this regular expression.", "REGEX", _CHECKS)]
CheckFunction = Annotated[
    str | None,
    flag("--check", "Your function gets the reply, and returns true if it is bad.", "MODULE:FUNCTION", _CHECKS),
]


@dataclass(frozen=True, kw_only=True)
class SearchFlags:
    """The flags of every command that searches for a cause: `ablate`, `fix` and `triage`."""

    tools: ToolsFile = None
    alpha: Annotated[float, flag("--alpha", "The accepted chance of a false positive.", "P")] = DEFAULT_ALPHA
    seed: Annotated[
        int | None, flag("--seed", "Seed the search's random choices. It is not sent to the model.", "N")
    ] = None
    as_json: AsJson = False
    called: Called = None
    where: Where = None
    never_called: NeverCalled = None
    says: Says = None
    quote: Annotated[
        str | None,
        flag(
            "--quote",
            "The reply states the same values, such as numbers and dates, as this quote from the wrong answer.",
            "TEXT",
            _CHECKS,
        ),
    ] = None
    answered: Annotated[
        Many, flag("--answered", "The reply is a JSON object in which this field has this value.", PAIR, _CHECKS)
    ] = None
    judged: Annotated[
        str | None,
        flag("--judged", "A model, the judge, says that this sentence is true of the reply.", "TEXT", _CHECKS),
    ] = None
    judge_model: Annotated[
        str | None,
        flag("--judge-model", "Use this model as the judge instead of the one that is rerun.", "NAME", _CHECKS),
    ] = None
    judge_base_url: Annotated[
        str | None,
        flag("--judge-base-url", "Ask the judge at this endpoint. It receives your API key.", "URL", _CHECKS),
    ] = None
    check: CheckFunction = None
    max_tokens: MaxTokens = None
    max_money: MaxMoney = None
    dry_run: DryRun = False
    yes: Yes = False
    model: Model = None
    base_url: BaseUrl = None
    temperature: Temperature = None
    concurrency: Annotated[int, flag("--concurrency", "The most requests to send at the same time.", "N", "Reruns")] = (
        DEFAULT_CONCURRENCY
    )
    cache: UseCache = True
    allow_hosted_tools: AllowHosted = False
    tier: Annotated[
        str | None,
        flag(
            "--tier",
            "Use this service tier. flex is slower, and costs about half as much.",
            "flex|standard",
            "Spending",
        ),
    ] = None
    redact: Redact = None

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that `ablate` and `triage` both take."""
        names = ("alpha", "seed", "dry_run", "model", "base_url", "temperature", "concurrency", "cache")
        return {name: getattr(self, name) for name in (*names, "allow_hosted_tools", "tier")} | {"check": self._check()}

    def judging(self, claim: str) -> Check:
        return judged(claim, model=self.judge_model, base_url=self.judge_base_url)

    def _check(self) -> Check | None:
        if (self.judge_model or self.judge_base_url) and self.judged is None:
            raise BadOption("--judge-model and --judge-base-url say who judges, so they need --judged TEXT.")
        given = [
            check_from(self.called, self.where, self.never_called, self.says, self.check),
            None if self.quote is None else says(quote=self.quote),
            answered(**dict(map(name_and_value, self.answered))) if self.answered else None,
            None if self.judged is None else self.judging(self.judged),
        ]
        if len(checks := [check for check in given if check]) > 1:
            raise BadOption(
                "Give only one of --called, --never-called, --says, --quote, --answered, --judged and --check."
            )
        return checks[0] if checks else None


_WHICH = "Which runs"


@dataclass(frozen=True, kw_only=True)
class SelectionFlags:
    """The flags of every command that works on many runs."""

    conversation: Annotated[
        str | None, flag("--conversation", "Only the turns of this conversation.", "ID", _WHICH)
    ] = None
    metadata: Annotated[Many, flag("--metadata", "Only runs with this value in their metadata.", PAIR, _WHICH)] = None
    passed: Annotated[
        bool | None, flag("--passed/--failed", "Only runs whose latest label has this verdict.", None, _WHICH)
    ] = None
    since: Annotated[
        str | None,
        flag("--since", "Only runs that began since this age, day or time, such as 2h or 2026-03-01.", "WHEN", _WHICH),
    ] = None
    until: Annotated[
        str | None,
        flag("--until", "Only runs that began before this age or time, or the end of this day.", "WHEN", _WHICH),
    ] = None

    @property
    def selection(self) -> Selection:
        # Values stay as they were typed, since a selection compares them as text.
        where = {name_and_value(pair)[0]: pair.partition("=")[2] for pair in self.metadata or ()}
        return Selection.of(self.conversation, where, self.passed, self.since, self.until)


def with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's first parameters, which are dataclasses of flags, into its signature for typer to read."""
    parameters = inspect.signature(command).parameters.values()
    own = [each for each in parameters if not is_dataclass(each.annotation)]
    groups = {each.annotation: inspect.signature(each.annotation).parameters for each in parameters if each not in own}

    @functools.wraps(command)
    def spread(**given: Any) -> None:
        command(*[group(**{name: given.pop(name) for name in names}) for group, names in groups.items()], **given)

    shared = [each for names in groups.values() for each in names.values()]
    flags = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared)]
    spread.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    spread.__annotations__ = {each.name: each.annotation for each in flags}
    return spread


def find_replay(reference: str, source: Path | None, run: str | None, tools: Path | None, model: str | None) -> Replay:
    if is_path(reference):
        source, reference = Path(reference), ""
    within: list[Run] | None = runs(source, tools=tools, model=model) if source else [load(run)] if run else None
    if within is not None and source and run:
        chosen = only_match(run, [each.id for each in within])
        within = [each for each in within if each.id == chosen]
    if reference or source is None:
        return replay(reference, run=within)
    if not within or len(within) > 1:
        raise BadOption(f"{source} holds {len(within or ())} runs. List them with `ls`, and choose one with --run ID.")
    return replay(within[0])


def check_from(
    tool: str | None, where: list[str] | None, absent: str | None, pattern: str | None, function: str | None
) -> Check | None:
    if sum(given is not None for given in (tool, absent, pattern, function)) > 1:
        raise BadOption("Give only one of --called, --never-called, --says and --check.")
    if where and tool is None:
        raise BadOption("--where needs --called TOOL.")
    if tool is not None:
        return called(tool, **dict(map(name_and_value, where or ())))
    if absent is not None:
        return never_called(absent)
    if pattern is not None:
        return says(pattern)
    return None if function is None else as_check(import_object(function))


def apply_redactions(patterns: list[str] | None) -> None:
    for pattern in patterns or ():
        redact(pattern)


def list_in(path: Path, what: str) -> list[Any]:
    """Read a file's JSON list, or its values in a row."""
    values = read_json(path, lambda why: BadOption(f"Cannot read {what} from {path}: {why}."))
    if not values:
        raise BadOption(f"Cannot read {what} from {path}: it is empty. If there are none, write [] in it.")
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def values_of(pairs: Many) -> dict[str, Any]:
    values = {}
    for pair in pairs or ():
        name, value = name_and_value(pair)
        values[name] = import_object(value[1:]) if pair.startswith(f"{name}=@") else value
    return values


def name_and_value(text: str) -> tuple[str, Any]:
    """Split NAME=VALUE. The value is JSON where it can be read as JSON, and else a string."""
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise BadOption(f"Expected NAME=VALUE, not {text!r}.")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
