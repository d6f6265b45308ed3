"""Defines the tools: what a client is told of their cost and side effects, and their arguments.

A tool's arguments are read from its command's flags, so that the two cannot drift apart.
"""

import difflib
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from jsonschema import Draft202012Validator
from typer.models import ArgumentInfo, ParameterInfo

from runtape_sdk.api.suite import DEFAULT_SAMPLES as SUITE_SAMPLES
from runtape_sdk.core.data import Json, shorten
from runtape_sdk.core.errors import BadOption

_PAYS = (
    "PAYS for up to `budget` model samples with the user's key. Cached ones are free, and `dry_run` gives the price."
)
_OWN_COST = "no model is called, unless the project's own code calls one."
_RESENDS = "sends recorded requests to the model's provider, and keeps the samples and the result. No tool runs."
_BAD_REPLY = (
    "By default a reply is bad if it makes the recorded call again; "
    "`called`, `never_called`, `says`, `answered` or `check` says otherwise. For a wrong answer in text, give its "
    "wrong span as `quote`, or a sentence about it as `judged`."
)
_TYPES = {bool: "boolean", int: "integer", float: "number"}
_FLAG = re.compile(r"--([a-z][a-z-]*)")


def _free(_: Json) -> int:
    return 0


def _budget(arguments: Json) -> int | None:
    return arguments.get("budget")


def _suite_samples(arguments: Json) -> int | None:
    usual = None if {"max_tokens", "max_money"} & set(arguments) else SUITE_SAMPLES
    return 0 if arguments.get("offline") else arguments.get("budget", usual)


def _patch_samples(arguments: Json) -> int | None:
    if "agent" not in arguments:
        return int(arguments.get("ask_model", 0))
    return None if arguments.get("baselines") else arguments.get("max_samples")


@dataclass(frozen=True)
class Tool:
    name: str
    title: str
    purpose: str
    cost: str
    effects: str
    reach: Literal["reads", "adds", "changes"]
    """Whether it only reads, also adds to the store, or may overwrite files or run the project's own tools."""
    is_job: bool = True
    open_world: bool = True
    samples: Callable[[Json], int | None] = _free
    """The most model samples that a call with these arguments pays for. None when they set no limit."""
    samples_option: str | None = None

    @property
    def description(self) -> str:
        job = " Runs as a job: if it outlasts `wait`, follow it with `status`." if self.is_job else ""
        return f"{self.purpose}{job}\nCost: {self.cost}\nSide effects: {self.effects}"


def _reader(name: str, title: str, purpose: str, *, is_job: bool = False) -> Tool:
    return Tool(name, title, purpose, "none.", "none.", "reads", is_job=is_job, open_world=False)


COMMAND_TOOLS = (
    _reader("ls", "List runs", "List an agent's recorded runs, the latest first. Start here."),
    _reader(
        "show",
        "Show a run or a step",
        "Show a run's steps in brief, with their span ids. Given a span id or tool:NAME, show that step in full: "
        "for a model step, the exact request and reply.",
    ),
    Tool(
        "label",
        "Label a run",
        "Attach a verdict or a note to a run. `ls`, `grep` and `triage` select by the latest verdict, which may be a "
        "user's, so give `passed` only when you are asked to.",
        "none.",
        "it adds a label to the store. Earlier labels stay.",
        "adds",
        is_job=False,
        open_world=False,
    ),
    _reader(
        "grep",
        "Trace a text through runs",
        "Find where a text or value first entered a run, and which calls then used it.",
        is_job=True,
    ),
    _reader(
        "results",
        "Read kept results",
        "List the results that earlier work kept, the latest first, or read one again. Look here before paying twice.",
    ),
    Tool(
        "ablate",
        "Find the sentence behind a bad call",
        "Find the sentence that caused a bad call, by resending the request with pieces left out. "
        f"{_BAD_REPLY} If `verdict` is cause, the sentence is in causes[0].pieces. If it is inconclusive, call again "
        "with a larger budget.",
        _PAYS,
        f"it {_RESENDS}",
        "adds",
        samples=_budget,
        samples_option="budget",
    ),
    Tool(
        "fix",
        "Try and grade fixes",
        "Diagnose a bad call as `ablate` does, then try fixes and grade each by counting. Each candidate has a "
        "`verdict`, and the exact `text` to apply. With `repair`, a model also writes fixes from the evidence. If a "
        "reason says that it cannot tell, call again with `done`.",
        _PAYS,
        f"it {_RESENDS} With `write_test` it writes a pytest file and its data. It never edits the agent.",
        "changes",
        samples=_budget,
        samples_option="budget",
    ),
    Tool(
        "diff",
        "Compare good and bad runs",
        "Find the write at which failed runs differ from passing ones, and the read that is its likely source. With "
        "`environment` and `grader`, replays choose among the writes. `patch` or `ablate` can then test the step.",
        "none.",
        "it keeps the result. With `environment`, that environment's tools really run, and it is then restored.",
        "changes",
    ),
    Tool(
        "patch",
        "Find the smallest patch",
        "Find the smallest change to a failed run's tool calls that makes the grader pass it.",
        "`budget` counts replays, which are free. With `agent` or `ask_model` it PAYS for model samples with the "
        "user's key: limit them with `max_samples`.",
        "the environment's tools really run, many times, and it is restored afterwards. It keeps the result.",
        "changes",
        samples=_patch_samples,
        samples_option="max_samples",
    ),
    Tool(
        "audit",
        "Audit a grader",
        "Test a grader on changed copies of passing runs, and list the verdicts that it gets wrong. `repro` turns "
        "those into a script.",
        _OWN_COST,
        "it runs the grader, and keeps the audit.",
        "adds",
    ),
    Tool(
        "suite",
        "Run a suite",
        "Run a Python file of tasks, with their faults and checks, and compare with a baseline.",
        f"scripted tasks are free. For live ones it {_PAYS} `offline` skips them.",
        "it runs the file, the agent and its real tools. It writes the baseline and the reports that are named.",
        "changes",
        samples=_suite_samples,
        samples_option="budget",
    ),
    Tool(
        "triage",
        "Group many failures by cause",
        f"Diagnose many failed runs under one budget, and group them by cause. {_BAD_REPLY}",
        _PAYS,
        f"it {_RESENDS}",
        "adds",
        samples=_budget,
        samples_option="budget",
    ),
    Tool(
        "compare",
        "Try a change on recorded runs",
        "Before a change ships, show which recorded decisions it changes: give `prompt_file`, `model`, `agent` or "
        "`interventions`. Changes are in `groups`, each with its `effect`, which a check or the runs' labels decide. "
        "With `blame`, blamed.causes names the edit behind each group. The job's exit_code is 1 for a regression.",
        _PAYS,
        f"it {_RESENDS} With `agent`, that code runs on recorded results. It writes the reports that are named.",
        "changes",
        samples=_budget,
        samples_option="budget",
    ),
    Tool(
        "repro",
        "Write and verify a reproduction",
        "Write a standalone script that scores the failing cases again: an audit's, a grader's failed runs, or a "
        "step's bad replies. With `run`, verify it twice in fresh virtualenvs: see `identical` and `still_failing`. "
        "With `script` and `source`, test a patched copy of the grader.",
        _OWN_COST,
        "it writes the script and its outputs. Running it executes the script, and downloads its packages unless "
        "`offline`.",
        "changes",
    ),
)

STATUS = _reader(
    "status",
    "Report a job",
    "Wait for a job, and give its progress or its result. Without `job`, list the jobs, the latest first, and what "
    "the server may still spend.",
)
CANCEL = Tool(
    "cancel",
    "Cancel a job",
    "Stop a job, and give any partial result. What it has paid for stays in the cache.",
    "none.",
    "the job ends. One that has already ended stays as it is.",
    "changes",
    is_job=False,
    open_world=False,
)


@dataclass(frozen=True)
class Option:
    flag: str | None
    """None for a positional argument. `--cache/--no-cache` for a flag with an opposite."""
    schema: Json
    required: bool
    is_path: bool

    def words(self, value: Any) -> list[str]:
        """The words that give this option a value. It is joined to the flag, so it is never read as a flag itself."""
        if isinstance(value, bool):
            on, _, off = str(self.flag).partition("/")
            return [on] if value else [off] if off else []
        return [f"{self.flag}={each}" if self.flag else str(each) for each in listed(value)]


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def options_of(command: Callable[..., Any]) -> dict[str, Option]:
    """A command's options by argument name: `--max-tokens` is `max_tokens`."""
    options = {}
    for parameter in inspect.signature(command).parameters.values():
        kind, info = get_args(parameter.annotation)
        flag = None if isinstance(info, ArgumentInfo) else info.default  # typer keeps an annotation's flag there
        if get_origin(kind) in (Union, UnionType):
            (kind,) = (each for each in get_args(kind) if each is not NoneType)
        many = get_origin(kind) is list
        kind = get_args(kind)[0] if many else kind
        schema: Json = {"type": _TYPES.get(kind, "string")}
        schema = {"type": "array", "items": schema} if many else schema
        schema["description"] = _description(info, with_form=bool(flag) and kind not in _TYPES)
        required = parameter.default is parameter.empty
        if not required and parameter.default is not None and parameter.default is not False:
            schema["default"] = parameter.default
        options[_name(flag) if flag else parameter.name] = Option(flag, schema, required, kind is Path)
    return options


def _description(info: ParameterInfo, *, with_form: bool) -> str:
    """An argument's description: its flag's heading and help, with flags spelt as arguments."""
    text = ": ".join(filter(None, (info.rich_help_panel, info.help)))
    form = f" ({info.metavar})" if with_form and info.metavar else ""
    return _FLAG.sub(lambda found: f"`{_name(found[0])}`", text) + form


def _name(flag: str) -> str:
    return flag.partition("/")[0].removeprefix("--").replace("-", "_")


def command_line(command: str, options: Mapping[str, Option], arguments: Json) -> list[str]:
    given = [(option, arguments[name]) for name, option in options.items() if name in arguments]
    flags = [word for option, value in given if option.flag for word in option.words(value)]
    positional = [word for option, value in given if not option.flag for word in option.words(value)]
    return [command, "--json", *flags, *(["--", *positional] if positional else [])]


def validated(tool: str, schema: Json, given: Json) -> Json:
    """Check a call's arguments against the tool's schema.

    Null and empty values are dropped and one value counts as a list of one, since models often send those.
    """
    properties, arguments = schema["properties"], {}
    for name, value in given.items():
        if name not in properties:
            near = difflib.get_close_matches(name, properties, 3, 0)
            raise BadOption(f"{tool} has no argument {shorten(name, 60)!r}. The nearest: {', '.join(near)}.")
        if value in (None, "", []):
            continue
        kind = properties[name]["type"]
        value = listed(value) if kind == "array" else value
        if error := next(Draft202012Validator(properties[name]).iter_errors(value), None):
            raise BadOption(f"The argument {name} of {tool} cannot be used: {shorten(error.message, 200)}.")
        arguments[name] = int(given[name]) if kind == "integer" else value
    if missing := [name for name in schema["required"] if name not in arguments]:
        raise BadOption(f"{tool} needs the argument {missing[0]}: {properties[missing[0]]['description']}")
    return arguments
