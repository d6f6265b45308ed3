"""`audit`, `reproduce` and `verify`, and the handles that they return."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from runtape_sdk.api import fields
from runtape_sdk.api.base import Result, require_count
from runtape_sdk.api.replay import Replay, replay
from runtape_sdk.api.store import Runs, runs, runs_in
from runtape_sdk.core.awaiting import awaitable
from runtape_sdk.core.checks import CheckLike, as_check
from runtape_sdk.core.errors import BadOption, CannotReplay
from runtape_sdk.core.reply import Reply
from runtape_sdk.core.run import Run, Step
from runtape_sdk.engine.engine import Progress
from runtape_sdk.features.audit.auditor import Auditor, AuditReport, attachment, read_audit, stored_audits
from runtape_sdk.features.repro.bundle import Scorer, ScorerLike, find_scorer
from runtape_sdk.features.repro.cases import (
    Probes,
    ScoredCase,
    bad_replies,
    failing_runs,
    only,
    paid_samples,
    selectors,
)
from runtape_sdk.features.repro.script import Script, write_script
from runtape_sdk.features.repro.verify import Verification, slug, verify_script
from runtape_sdk.report.audit import render_script, render_verification
from runtape_sdk.report.kinds import KINDS
from runtape_sdk.store.catalog import Source
from runtape_sdk.store.folder import store_root
from runtape_sdk.store.results import is_result_file, write_result
from runtape_sdk.store.text import read_available

DEFAULT_TIMEOUT = 600.0


class Audit(Result[AuditReport], fields.AuditReport):
    """The verdicts that a grader got wrong. `reproduce` turns them into a script."""

    def __init__(self, data: AuditReport, cases: Sequence[ScoredCase], result_id: str | None = None) -> None:
        super().__init__(data)
        self.cases, self.result_id = tuple(cases), result_id

    @property
    def exit_code(self) -> int:
        """The exit code of the `audit` command."""
        return {"sound": 0, "flawed": 1, "inconclusive": 3}[self.data.verdict]


def audit(
    runs: Runs | None = None,
    *,
    grader: ScorerLike,
    probe: Probes = None,
    skip: Probes = None,
    actions: Collection[str] | None = None,
    limit: int | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Edit passing runs in ways that must fail or must still pass, and list the verdicts that the grader gets wrong.

    It calls the grader and nothing else: no model and no tool. Each passing run and each wrong verdict is graded twice,
    and a grader that changes its mind is reported as not deterministic. The audit is kept in the store even with
    `RUNTAPE_KEEP_RESULTS=0`, and holds the edited runs as the grader got them.

    These probes must make a run fail:

    - `empty-answer` (`empty`, `blank`) removes the answer.
    - `wrong-number` (`plus-one`, `digit-before`, `digit-after`) turns 40 into 41, 140 or 407.
    - `denial` (`negated`, `retracted`) keeps the answer, and says that it is untrue.
    - `every-answer` (`right-first`, `right-last`, `choices`, `other-runs`) offers several answers at once.
    - `dropped-action` and `double-action` leave out a tool that changes something, or repeat its last call.

    These must leave it passing:

    - `spacing` (`padded`, `doubled`) and `case` (`upper`, `lower`) reformat the answer, apart from code and ids.
    - `extra-lookup` repeats a call that only reads.

    The answer is both what the agent returned and the text of its last reply. An answer that is an object or JSON is
    changed only by `empty-answer` and `wrong-number`.

    Args:
        runs: The runs to start from. The default is every run in the store. At least one must pass.
        grader: A function of a run, or its name as `module:function` or `file.py:function`.
        probe: The only probes to use, each as `CODE` or `CODE/variant`. A probe of calls has a variant for each tool.
        skip: Probes to leave out, for an edit that is no error in your task.
        actions: The tools that change something. All others then count as lookups.
        limit: The most passing runs to edit, for a grader that is slow or pays a model.
    """
    if limit is not None:
        require_count("limit", limit)
    tools = [actions] if isinstance(actions, str) else actions
    auditor = Auditor(*find_scorer("grader", grader), selectors(probe), selectors(skip), tools)
    audited = gather_runs(runs)
    report = auditor.audit(audited, limit, progress)
    result = Audit(report, auditor.cases)
    result._about = audited[: report.runs]
    try:  # whatever RUNTAPE_KEEP_RESULTS says, since `repro` starts from it
        summary, body = KINDS["audit"].prepared(report, result._about)
        result.result_id = write_result(summary, body, attachment(report, result.cases))
    except OSError as error:
        note = f"This audit could not be kept in {store_root()}: {error.strerror}."
        result.data = report.model_copy(update={"notes": (*report.notes, note)})
    return result


audit_async = awaitable(audit)


def load_audit(reference: Source | None = None) -> Audit:
    """Load the latest audit, or the one with this id, prefix of an id, or path."""
    return Audit(*read_audit(reference))


def gather_runs(given: Runs | None) -> list[Run]:
    """The runs that were given, or else all in the store."""
    if given is not None:
        return runs_in(given, "runs")
    if not (stored := runs()):
        raise BadOption(f"There is no run in {store_root()}.")
    return stored


class VerifyReport(Result[Verification], fields.Verification):
    """What two runs of a script in fresh virtualenvs gave."""

    @property
    def exit_code(self) -> int:
        """The command's exit code.

        Cases that still fail are what a reproduction is for. They fail the gate only under a patched grader.
        """
        data = self.data
        if data.problem:
            return 3
        if not data.identical or data.unsteady or (data.source and data.still_failing):
            return 1
        return 3 if data.errors and (data.source or data.errors == data.cases) else 0

    def __rich__(self) -> RenderableType:
        return render_verification(self.data)


class Reproduction(Result[Script], fields.Script):
    """A script that has been written."""

    def verify(self, **options: Any) -> VerifyReport:
        """Run it twice, each time in a fresh virtualenv. The options are those of the function `verify`."""
        return verify(self.data.path, **options)

    verify_async = awaitable(verify)

    def __rich__(self) -> RenderableType:
        return render_script(self.data)


def reproduce(
    subject: Audit | Replay | Step | Runs | None = None,
    *,
    grader: ScorerLike | None = None,
    check: CheckLike | None = None,
    samples: Iterable[Reply] | None = None,
    model: str | None = None,
    base_url: str | None = None,
    probe: Probes = None,
    output: Source | None = None,
    workdir: Source | None = None,
    include: Sequence[Source] = (),
    overwrite: bool = False,
) -> Reproduction:
    """Write a script that scores the failing cases again, and needs no runtape-sdk. Nothing is sent to a model.

    The script pins its packages in a PEP 723 header. Of the grader's own module it carries only the statements that the
    grader needs, so an agent in the same file is left behind. Your other modules are carried whole, as are data files
    of up to 2 MB that the source names. A grader that imports `runtape_sdk` gets copies of its data classes, its
    built-in checks and `Fail`, and decorators that do nothing.

    The script runs by itself, takes `--probe` and `--source`, and exits with 1 while a case fails.

    Args:
        subject: An audit or its id, by default the latest; or runs, with a `grader`; or a step, with a `check`.
        grader: With runs, the cases are those that this grader fails (`failed-run/ID`) or gives no verdict on
            (`grader-error/ID`). An audit from another store needs it too.
        check: With a step, the cases are the recorded reply (`recorded`) and the bad samples (`sample/N`). By default,
            a reply is bad if the recorded call happens again.
        samples: The replies to check. The default is the cached reruns of the unedited request.
        model: The model that those reruns were drawn from, if it was not the recorded one.
        base_url: Their endpoint, if it was not the recorded one.
        probe: The only cases to include, each as `CODE` or `CODE/variant`.
        output: The script's name.
        workdir: The folder for the script.
        include: Further files and folders to carry.
        overwrite: Replace a script that was edited. Without it, that is an error.
    """
    if grader is not None and check is not None:
        raise BadOption("Give a grader, which judges runs, or a check, which judges one step's replies, not both.")
    notes: list[str] = []
    if check is None and (isinstance(subject, Audit) or _names_an_audit(subject, grader)):
        audit = subject if isinstance(subject, Audit) else load_audit(subject)  # type: ignore[arg-type]
        scorer, cases = find_scorer("grader", grader)[0] if grader else audit.data.grader, list(audit.cases)
        if not cases:
            raise BadOption(f"Audit {audit.data.id} found no wrong verdict, so there is nothing to reproduce.")
    elif grader is not None and not isinstance(subject, Audit):
        if isinstance(subject, Replay | Step):
            subject = (subject if isinstance(subject, Replay) else replay(subject)).run
        scorer, function = find_scorer("grader", grader)
        cases = failing_runs(gather_runs(subject), scorer, function)
    else:
        if subject is None or isinstance(subject, Audit | list | tuple):
            raise BadOption("A check needs one step: a span id or tool:NAME. For whole runs, give a grader.")
        point = subject if isinstance(subject, Replay) else replay(subject)  # type: ignore[arg-type]
        if samples is None:
            try:
                samples = paid_samples(point._point, model, base_url)
            except CannotReplay as error:
                samples, notes = [], [f"Only the recorded reply is included. {error}"]
        scorer, cases = _step_cases(point, check, samples)

    probes = selectors(probe)
    name = slug(" ".join(["repro", scorer.attribute or cases[0].name, *probes]))
    path = Path(workdir or ".").expanduser() / Path(output or f"{name}.py").expanduser()
    files = [Path(each).expanduser() for each in ([include] if isinstance(include, str) else include)]
    return Reproduction._of(write_script(path, scorer, only(cases, probes), files, notes, overwrite=overwrite))


def _names_an_audit(subject: object, grader: object) -> bool:
    if subject is None:
        return grader is None
    if not isinstance(subject, str | Path):
        return False
    if is_result_file(Path(subject)):
        return True
    if Path(subject).suffix.lower() == ".json" and os.access(subject, os.R_OK) and Path(subject).is_file():
        text, _ = read_available(Path(subject))
        return all(re.search(rf'(?<!\\)"{key}"\s*:', text) for key in ("audit", "false_passes", "shared"))
    return bool(subject) and any(name.startswith(str(subject)) for name in stored_audits())


def _step_cases(point: Replay, check: CheckLike | None, samples: Iterable[Reply]) -> tuple[Scorer, list[ScoredCase]]:
    step = point._point
    check = step.default_check() if check is None else check
    # A tool's name has no colon, so a string with one names a function.
    named = check if isinstance(check, str) and ":" in check else as_check(check)
    schemas = step.wire.tool_schemas(step.request)
    scorer, function = find_scorer("check", named, {call.name: schemas.get(call.name, {}) for call in step.calls})
    return scorer, bad_replies(step, as_check(function), samples)


def verify(
    script: Source,
    *,
    probe: Probes = None,
    source: Source | None = None,
    offline: bool = False,
    workdir: Source | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Progress | None = None,
) -> VerifyReport:
    """Run a script twice, each time in a fresh virtualenv, and compare the outputs.

    Standard output and the exit code are compared, and what the grader prints is not. With fewer than 24 cases each is
    scored several times, so that a random grader does not agree with itself by luck. pip fetches the wheels once, with
    your own settings, into the store. A package that you installed from a path or a repository is copied instead, since
    its name on an index may be someone else's.

    Args:
        script: The script's path.
        probe: The only cases to score, each as `CODE` or `CODE/variant`.
        source: A patched copy of the grader: `file.py`, `file.py:function`, or a folder if several files changed.
        offline: Take packages only from this environment, the store's wheels and a local `PIP_FIND_LINKS`.
        workdir: The folder for the outputs and the temporary virtualenvs. By default, outputs lie beside the script.
        timeout: The most seconds for each run.
    """
    return VerifyReport._of(
        verify_script(
            Path(script).expanduser(),
            probes=selectors(probe),
            source=None if source is None else Path(source).expanduser(),
            offline=offline,
            workdir=None if workdir is None else Path(workdir).expanduser(),
            timeout=timeout,
            progress=progress,
        )
    )


verify_async = awaitable(verify)
