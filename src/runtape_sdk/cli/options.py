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


Reference = Annotated[
    str, typer.Argument(metavar="REF", help="A span id, a prefix of one, tool:NAME, a run or a file.")
]
AsJson = Annotated[bool, flag("--json", "Print JSON.")]
From = Annotated[Path | None, flag("--from", "Look in this file or folder, not in the store.", "PATH")]
InRun = Annotated[str | None, flag("--run", "Look only in the run with this id or prefix.", "ID")]
ToolsFile = Annotated[Path | None, flag("--tools", "Tool definitions, for a log that lacks them.", "FILE")]

Model = Annotated[str | None, flag("--model", "Rerun on this model.", "NAME", "Reruns")]
BaseUrl = Annotated[str | None, flag("--base-url", "Rerun at this endpoint, with your key.", "URL", "Reruns")]
UseCache = Annotated[bool, flag("--cache/--no-cache", "Reuse and keep samples that were paid for.", None, "Reruns")]
AllowHosted = Annotated[bool, flag("--allow-hosted-tools", "Let the provider's own tools run again.", None, "Reruns")]
Redact = Annotated[list[str] | None, flag("--redact", "A redaction rule that the agent used.", "REGEX", "Reruns")]
Temperature = Annotated[float | None, flag("--temperature", "Sample at this temperature.", "T", "Reruns")]

SampleBudget = Annotated[int, flag("--budget", "The most model samples to pay for.", "N", "Spending")]
MaxTokens = Annotated[int | None, flag("--max-tokens", "The most tokens to pay for.", "N", "Spending")]
MaxMoney = Annotated[float | None, flag("--max-money", "The most US dollars to spend.", "USD", "Spending")]
Yes = Annotated[bool, flag("--yes", "Do not ask before spending more than $5.", None, "Spending")]
DryRun = Annotated[bool, flag("--dry-run", "Send nothing, and show its likely cost and its most.", None, "Spending")]

_CHECKS = "What a bad reply is (by default: the recorded call happens again)"
Called = Annotated[str | None, flag("--called", "It calls this tool.", "TOOL", _CHECKS)]
Where = Annotated[list[str] | None, flag("--where", "With --called: with this argument.", "NAME=VALUE", _CHECKS)]
NeverCalled = Annotated[str | None, flag("--never-called", "It does not call this tool.", "TOOL", _CHECKS)]
Says = Annotated[str | None, flag("--says", "Its text matches.", "REGEX", _CHECKS)]
CheckFunction = Annotated[str | None, flag("--check", "Your function of the reply.", "MODULE:FUNCTION", _CHECKS)]


@dataclass(frozen=True, kw_only=True)
class SearchFlags:
    """The flags of every command that searches for a cause: `ablate`, `fix` and `triage`."""

    tools: ToolsFile = None
    alpha: Annotated[float, flag("--alpha", "The accepted chance of a false finding.", "P")] = DEFAULT_ALPHA
    seed: Annotated[int | None, flag("--seed", "Steers the search. It is not sent to the model.", "N")] = None
    as_json: AsJson = False
    called: Called = None
    where: Where = None
    never_called: NeverCalled = None
    says: Says = None
    quote: Annotated[str | None, flag("--quote", "It states this span's values in any words.", "TEXT", _CHECKS)] = None
    answered: Annotated[Many, flag("--answered", "It is a JSON object with this field.", PAIR, _CHECKS)] = None
    judged: Annotated[str | None, flag("--judged", "A model finds this sentence true of it.", "TEXT", _CHECKS)] = None
    judge_model: Annotated[str | None, flag("--judge-model", "Have this model judge.", "NAME", _CHECKS)] = None
    judge_base_url: Annotated[
        str | None, flag("--judge-base-url", "Ask the judge at this endpoint, with your key.", "URL", _CHECKS)
    ] = None
    check: CheckFunction = None
    max_tokens: MaxTokens = None
    max_money: MaxMoney = None
    dry_run: DryRun = False
    yes: Yes = False
    model: Model = None
    base_url: BaseUrl = None
    temperature: Temperature = None
    concurrency: Annotated[int, flag("--concurrency", "Requests in flight.", "N", "Reruns")] = DEFAULT_CONCURRENCY
    cache: UseCache = True
    allow_hosted_tools: AllowHosted = False
    tier: Annotated[
        str | None, flag("--tier", "flex is slower and about half the price.", "flex|standard", "Spending")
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

    conversation: Annotated[str | None, flag("--conversation", "The turns of this conversation.", "ID", _WHICH)] = None
    metadata: Annotated[Many, flag("--metadata", "Those with this value in their metadata.", PAIR, _WHICH)] = None
    passed: Annotated[bool | None, flag("--passed/--failed", "Those whose latest label says so.", None, _WHICH)] = None
    since: Annotated[str | None, flag("--since", "From this age, day or time: 2h, 2026-03-01.", "WHEN", _WHICH)] = None
    until: Annotated[str | None, flag("--until", "Up to this age or time, or this day's end.", "WHEN", _WHICH)] = None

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
