"""The commands that search for a cause: `ablate` and `fix` at one step, and `triage` over many runs."""

import inspect
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from runtape_sdk.api.ablate import DEFAULT_CHANCE, Report
from runtape_sdk.api.store import load, runs_in, selected_runs
from runtape_sdk.api.triage import SAMPLES_A_RUN, triage
from runtape_sdk.cli import options
from runtape_sdk.cli.options import Many, SearchFlags, apply_redactions, flag, with_shared_flags
from runtape_sdk.cli.output import Exit, progress_bar, show, show_json, show_result
from runtape_sdk.cli.spending import paying
from runtape_sdk.core.budget import Budget, StopReason
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.importing import import_object
from runtape_sdk.engine.engine import Progress
from runtape_sdk.features.ablate.options import DEFAULT_SAMPLES
from runtape_sdk.features.fix.regression.write import check_chances, check_destination
from runtape_sdk.report.fix import all_were_graded
from runtape_sdk.report.terminal import safe

_FIXES, _TEST = "Fixes", "Regression test"
_BUDGET_HELP = (
    f"The most model samples to pay for. With no limit given: {DEFAULT_SAMPLES}, and {SAMPLES_A_RUN} more for each run."
)


@dataclass(frozen=True, kw_only=True)
class DiagnosisFlags(options.SearchFlags):
    """The flags of a command that begins with the diagnosis of one step."""

    reference: Annotated[
        str | None,
        typer.Argument(
            metavar="[REF]",
            help="The step: tool:NAME for the latest call of that tool, or a span id, a run id or a file. A prefix of "
            "an id is enough. By default, the last model call of the latest run.",
        ),
    ] = None
    source: options.From = None
    run: options.InRun = None
    budget: options.SampleBudget = DEFAULT_SAMPLES

    @property
    def limit(self) -> Budget:
        return Budget(samples=self.budget, tokens=self.max_tokens, money=self.max_money)

    def diagnose(self, progress: Progress) -> Report:
        options.apply_redactions(self.redact)
        arguments = self.arguments()
        reference = load(self.run).id if self.reference is None and self.source is None else self.reference or ""
        point = options.find_replay(reference, self.source, self.run, self.tools, self.model)
        return point.ablate(**arguments, budget=self.limit, progress=progress)


@with_shared_flags
def ablate(
    flags: DiagnosisFlags,
    follow: Annotated[
        bool,
        typer.Option("--follow", help="If an earlier model call wrote the cause, also find what made it write that."),
    ] = False,
) -> None:
    """Find the sentence that caused a bad call or a wrong answer.

    It resends the model's request with parts removed, and counts the bad replies. You pay for those requests. No tool
    runs.

    By default a reply is bad if it makes the recorded call again, or repeats the fields of a structured reply. For an
    answer in text, say what is wrong with --quote, --judged or --says.

    Exits with 3 if the verdict is inconclusive or not_reproduced.
    """
    with paying(flags.yes, tokens=flags.max_tokens, money=flags.max_money), progress_bar(flags.budget) as progress:
        report = flags.diagnose(progress)
        if follow and not report.stopped and any(cause.written_by for cause in report.causes):
            report = report.follow(budget=flags.limit.after(report.bill), progress=progress)
    finish(report, flags.as_json)


def finish(report: Report, as_json: bool) -> None:
    """Print a diagnosis, and exit with 3 if it could not tell."""
    show_result(report, as_json)
    if report.verdict in ("inconclusive", "not_reproduced") and not report.dry_run:
        raise typer.Exit(Exit.COULD_NOT_TELL)


@with_shared_flags
def fix(
    flags: DiagnosisFlags,
    rule: Annotated[Many, flag("--rule", "Also try adding this rule to the system prompt.", "TEXT", _FIXES)] = None,
    edit: Annotated[
        Many, flag("--edit", "Also try this function, which edits the provider's request.", "MODULE:FUNCTION", _FIXES)
    ] = None,
    try_model: Annotated[
        Many, flag("--try-model", "Also try switching to this model, at the same endpoint.", "NAME", _FIXES)
    ] = None,
    only: Annotated[Many, flag("--only", "Of the built-in fixes, try only this one.", "NAME", _FIXES)] = None,
    only_mine: Annotated[bool, flag("--only-mine", "Try no built-in fix.", None, _FIXES)] = False,
    done: Annotated[
        str | None,
        flag(
            "--done",
            "Your function gets a reply, and returns true if it does the agent's job.",
            "MODULE:FUNCTION",
            _FIXES,
        ),
    ] = None,
    done_judged: Annotated[
        str | None,
        flag(
            "--done-judged",
            "A reply does the agent's job if a model says that this sentence is true of it.",
            "TEXT",
            _FIXES,
        ),
    ] = None,
    good: Annotated[
        Many, flag("--good", "A good run, or a file or folder of them, whose calls a fix must not stop.", "RUN", _FIXES)
    ] = None,
    repair: Annotated[
        bool, flag("--repair", "Also have the model write fixes from the evidence.", None, _FIXES)
    ] = False,
    repair_model: Annotated[
        str | None, flag("--repair-model", "Have this model write the fixes. It implies --repair.", "NAME", _FIXES)
    ] = None,
    repair_base_url: Annotated[
        str | None,
        flag(
            "--repair-base-url",
            "Ask the model that writes fixes at this endpoint. It receives your API key.",
            "URL",
            _FIXES,
        ),
    ] = None,
    compare_on: Annotated[
        Many,
        flag(
            "--compare-on",
            "Check that the best fix does not break this run, file or folder. Give `none` to check no runs.",
            "RUN",
            _FIXES,
        ),
    ] = None,
    write_test: Annotated[
        Path | None, flag("--write-test", "Write a pytest file for the best fix.", "FILE", _TEST)
    ] = None,
    agent: Annotated[
        str | None,
        flag(
            "--agent",
            "Make the test use the request that this agent function builds, instead of the recorded one.",
            "MODULE:FUNCTION",
            _TEST,
        ),
    ] = None,
    miss: Annotated[
        float, flag("--miss", "The accepted chance that the test passes although the bug is back.", "P", _TEST)
    ] = DEFAULT_CHANCE,
    false_alarm: Annotated[
        float, flag("--false-alarm", "The accepted chance that the test fails although the fix works.", "P", _TEST)
    ] = DEFAULT_CHANCE,
    overwrite: Annotated[
        bool, flag("--overwrite", "Replace the test file even if it was edited.", None, _TEST)
    ] = False,
) -> None:
    """Find the cause of a bad reply, then try fixes and show which ones hold.

    A fix holds if the bad reply stops and the agent still does its job. The diagnosis and the fixes share one budget,
    and a bad reply is defined as for `ablate`. No tool runs.

    Exits with 1 if every fix was graded and none holds, and with 3 if it could not tell.
    """
    # Whatever can be wrong with the flags is found before anything is paid for.
    if write_test:
        check_destination(write_test, overwrite)
        check_chances(miss, false_alarm)
    if agent and not write_test:
        raise BadOption("--agent says what a test should run, so it needs --write-test FILE.")
    if agent and inspect.isfunction(found := import_object(agent)) and "self" in inspect.signature(found).parameters:
        raise BadOption(
            f"{agent} is a method, and a test has no object to call it on. As --agent, give a function that takes the "
            "method's other arguments, builds the object and calls it."
        )
    own: dict[str, Any] = {"own" if len(rule or ()) == 1 else f"own_{i}": text for i, text in enumerate(rule or (), 1)}
    own |= {name.rpartition(":")[2]: import_object(name) for name in edit or ()}
    if done and done_judged:
        raise BadOption("Give only one of --done and --done-judged.")
    is_done = import_object(done) if done else flags.judging(done_judged) if done_judged else None
    if done_judged and flags.judged is None:  # the judge is not for the diagnosis
        flags = replace(flags, judge_model=None, judge_base_url=None)
    good_runs = runs_in(good, "good", tools=flags.tools, model=flags.model) if good else []
    other_runs = None
    if compare_on:
        other_runs = (
            [] if compare_on == ["none"] else runs_in(compare_on, "other", tools=flags.tools, model=flags.model)
        )

    with paying(flags.yes, tokens=flags.max_tokens, money=flags.max_money), progress_bar(flags.budget) as progress:
        report, fixes = flags.diagnose(progress), None
        if flags.dry_run or (report.baseline.hits and report.stopped in (None, StopReason.BUDGET)):
            fixes = report.fix(
                own,
                try_models=try_model or (),
                only=only or ([] if only_mine else None),
                done=is_done,
                good=good_runs,
                repair=repair_model or repair or bool(repair_base_url),
                repair_base_url=repair_base_url,
                compare_on=other_runs,
                budget=flags.limit if flags.dry_run else flags.limit.after(report.bill),
                dry_run=flags.dry_run,
                progress=progress,
            )
    written = None
    if not flags.as_json:
        for part in (report, "", fixes or safe("No fix was tried: that needs a diagnosis in which the bug fires.")):
            show(part)
    try:
        if write_test and fixes and fixes.best:
            written = fixes.write_test(write_test, agent, miss=miss, false_alarm=false_alarm, overwrite=overwrite)
    finally:  # the grades are printed even if the test cannot be written
        if flags.as_json:
            show_json({"diagnosis": report.data, "fixes": fixes and fixes.data, "test": written})
    if write_test and not flags.as_json:
        scope = (
            "It passes once the fix is in your agent." if agent else "With no --agent, it tests the recorded request."
        )
        show(safe(f"\nWrote {written} and {written.with_suffix('.json')}. {scope}" if written else "\nWrote no test."))
    if not flags.dry_run and not (fixes and fixes.best):
        raise typer.Exit(Exit.GATE_FAILED if fixes and all_were_graded(fixes.data) else Exit.COULD_NOT_TELL)


@with_shared_flags
def triage_runs(
    flags: SearchFlags,
    which: options.SelectionFlags,
    runs: Annotated[
        Many, typer.Argument(metavar="[RUNS]...", help="Run ids, files or folders. By default, every run in the store.")
    ] = None,
    at: Annotated[str | None, flag("--at", "Diagnose each run's last call of this tool.", "tool:NAME")] = None,
    budget: Annotated[int | None, flag("--budget", _BUDGET_HELP, "N", "Spending")] = None,
    run_budget: Annotated[
        int, flag("--run-budget", "The most samples to spend on one run.", "N", "Spending")
    ] = DEFAULT_SAMPLES,
    rate: options.RequestsPerMinute = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Group many failed runs by their cause.

    It diagnoses one step of each run, under one budget. You pay for the requests. No tool runs.

    If you say what a bad reply is, the step is the last one with such a reply, and runs without one cost nothing.
    Otherwise every run is taken to have failed, at its last call of a mutating tool, or else of any tool.

    Exits with 3 if the work was cut short, or if no run got the verdict cause or no_cause.
    """
    apply_redactions(flags.redact)
    limit = Budget(samples=budget, tokens=flags.max_tokens, money=flags.max_money)
    selection = which.selection
    chosen = selected_runs(runs or None, selection, tools=flags.tools, model=flags.model) if selection else runs
    with paying(flags.yes), progress_bar(budget) as progress:
        result = triage(
            chosen or None,
            **flags.arguments(),
            at=at,
            budget=None if limit == Budget() else limit,
            run_budget=run_budget,
            requests_per_minute=rate,
            scheduler=scheduler,
            tools=flags.tools,
            progress=progress,
        )
    show_result(result, flags.as_json)
    if not flags.dry_run and (result.stopped or not result.counts["cause"] + result.counts["no_cause"]):
        raise typer.Exit(Exit.COULD_NOT_TELL)
