"""Grades changed copies of passing runs, collects the verdicts that are wrong, and reads kept audits back."""

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from runtape_sdk.analysis.answers import FinalAnswer
from runtape_sdk.core.awaiting import CANCEL
from runtape_sdk.core.budget import Bill
from runtape_sdk.core.data import Frozen, Json
from runtape_sdk.core.errors import BadOption, UnknownReference, UnreadableFile
from runtape_sdk.core.run import Run
from runtape_sdk.core.scoring import score
from runtape_sdk.engine.engine import Progress
from runtape_sdk.features.audit.probes import PROBES, changed_runs, tool_uses
from runtape_sdk.features.repro.bundle import Scorer
from runtape_sdk.features.repro.cases import ScoredCase, pack, run_as_json, run_from_json
from runtape_sdk.features.repro.standalone.main import selects, verdict_of
from runtape_sdk.features.repro.standalone.shapes import unpack
from runtape_sdk.store.catalog import Source, by_prefix, is_path
from runtape_sdk.store.folder import store_root
from runtape_sdk.store.results import is_result_file, kept_results, read_data, read_summary, results_folder
from runtape_sdk.store.text import read_record

_MOST_OTHER_ANSWERS = 20
_RECORD_VERSION = 1


class Finding(Frozen):
    """A changed run on which the grader gave the wrong verdict, or none."""

    kind: Literal["false_pass", "false_failure", "error"]
    probe: str
    variant: str
    run_id: str
    change: str
    """What was changed, in words."""
    detail: str = ""
    """The grader's error, or the score or reason that it gave."""


class ProbeCount(Frozen):
    """How the grader did on one probe's cases."""

    probe: str
    must: Literal["pass", "fail"]
    """The right verdict for those cases."""
    cases: int
    wrong: int
    errors: int


class AuditReport(Frozen):
    id: str = Field(pattern=r"^[0-9a-f]{12}$")
    grader: Scorer
    runs: int
    passing: int
    """The runs that the grader passes as they are. Only these are changed."""
    probes: tuple[ProbeCount, ...]
    false_passes: tuple[Finding, ...]
    """Changed runs that should fail, and that the grader passed."""
    false_failures: tuple[Finding, ...]
    """Changed runs that should pass, and that the grader failed."""
    errors: tuple[Finding, ...]
    """The cases on which the grader raised an exception, or answered with text."""
    verdict: Literal["sound", "flawed", "inconclusive"]
    """`inconclusive` means that no probe applied, or that the audit was interrupted before it found a flaw."""
    gradings: int
    notes: tuple[str, ...] = ()


class Auditor:
    """Runs one audit. Afterwards `cases` holds the changed runs that the grader got wrong."""

    def __init__(
        self,
        scorer: Scorer,
        grader: Callable[[Run], Any],
        probes: Sequence[str],
        skip: Sequence[str],
        actions: Collection[str] | None,
    ) -> None:
        self._scorer, self._grader, self._probes, self._skip, self._actions = scorer, grader, probes, skip, actions
        self.cases: list[ScoredCase] = []
        self._findings: list[Finding] = []
        self._tried: Counter[str] = Counter()
        self._guesses: dict[str, bool | None] = {}
        self._undecided: list[str] = []
        self._by_truth: list[str] = []
        self._gradings = self._passing = self._unsteady = 0

    def audit(self, runs: Sequence[Run], limit: int | None, progress: Progress | None) -> AuditReport:
        self._check_names(runs)
        answers = [FinalAnswer(run_as_json(run)) for run in runs[:_MOST_OTHER_ANSWERS]]
        others = [(answer.task, answer.text) for answer in answers if answer.is_prose]
        cancel, seen, stopped = CANCEL.get(), 0, False
        try:
            for run in runs:
                if self._passing == limit or (stopped := bool(cancel and cancel.is_set())):
                    break
                if progress:
                    progress(f"auditing run {seen + 1} of {len(runs)}", Bill())
                self._audit_run(run, others)
                seen += 1
        except KeyboardInterrupt:
            stopped = True
        if not self._passing and not stopped:
            why = f"No verdict: {self._undecided[0]}" if self._undecided else "A grader is true for a run that passed"
            raise BadOption(f"{self._scorer.name} passes none of the {len(runs)} runs, so none can be changed. {why}.")
        return self._report(seen, stopped)

    def _check_names(self, runs: Sequence[Run]) -> None:
        tools = {use.tool for run in runs for use in tool_uses(run, None)}
        known = [(code, variant) for code, probe in PROBES.items() for variant in ("", *(probe.variants or tools))]
        for selector in (*self._probes, *self._skip):
            if not any(selects(selector, *pair) for pair in known):
                variants = [f"{c}/{v}" for c, v in known if v and selects(selector.partition("/")[0], c, v)]
                raise BadOption(f"There is no probe {selector!r}. There are: {', '.join(variants or PROBES)}.")
        if unknown := set(self._actions or ()) - tools:
            raise BadOption(f"No run calls {', '.join(sorted(unknown))}. They call: {', '.join(sorted(tools))}.")

    def _wanted(self, probe: str, variant: str) -> bool:
        chosen = not self._probes or any(selects(selector, probe, variant) for selector in self._probes)
        return chosen and not any(selects(selector, probe, variant) for selector in self._skip)

    def _grade(self, run: Any) -> tuple[bool | None, str]:
        self._gradings += 1
        found = score(self._grader, run_from_json(run))
        if found.truthy is not None:
            self._by_truth.append(found.reason)
        return verdict_of(found), found.reason

    def _audit_run(self, run: Run, others: list[tuple[str, str]]) -> None:
        original = run_as_json(run)
        passed, detail = self._grade(original)
        if passed is None:
            self._undecided.append(f"{detail} (run {run.id[:8]})")
        if not passed:
            return
        self._passing += 1
        uses = tool_uses(run, self._actions)
        self._guesses |= {use.tool: use.mutates for use in uses if use.guessed}
        for probe, variant, change, changed in changed_runs(original, uses, others):
            if not self._wanted(probe, variant):
                continue
            wanted = PROBES[probe].must_pass
            verdict, detail = self._grade(changed)
            self._tried[probe] += 1
            if verdict != wanted:
                kind: Any = "error" if verdict is None else "false_pass" if verdict else "false_failure"
                self._findings.append(
                    Finding(kind=kind, probe=probe, variant=variant, run_id=run.id, change=change, detail=detail)
                )
                self.cases.append(ScoredCase(probe, variant, f"run {run.id[:8]}", change, wanted, changed))
                self._unsteady += self._grade(changed)[0] != verdict
        self._unsteady += not self._grade(original)[0]

    def _report(self, seen: int, stopped: bool) -> AuditReport:
        found = Counter((finding.probe, finding.kind == "error") for finding in self._findings)
        counts = [
            ProbeCount(
                probe=code,
                must="pass" if probe.must_pass else "fail",
                cases=self._tried[code],
                wrong=found[code, False],
                errors=found[code, True],
            )
            for code, probe in PROBES.items()
            if self._tried[code] or self._wanted(code, "")
        ]
        flawed = self._findings or self._unsteady
        return AuditReport(
            id=secrets.token_hex(6),
            grader=self._scorer,
            runs=seen,
            passing=self._passing,
            probes=tuple(counts),
            false_passes=tuple(finding for finding in self._findings if finding.kind == "false_pass"),
            false_failures=tuple(finding for finding in self._findings if finding.kind == "false_failure"),
            errors=tuple(finding for finding in self._findings if finding.kind == "error"),
            verdict="flawed" if flawed else "inconclusive" if stopped or not self._tried else "sound",
            gradings=self._gradings,
            notes=tuple(self._notes(stopped)),
        )

    def _notes(self, stopped: bool) -> list[str]:
        notes = ["The audit was interrupted, and covers only the runs that it reached."] if stopped else []
        if self._unsteady:
            notes.append(f"The grader is not deterministic: asked again, it changed {self._unsteady} of its verdicts.")
        if self._undecided:
            notes.append(f"There was no verdict on {len(self._undecided)} of the unchanged runs: {self._undecided[0]}")
        if self._by_truth:
            notes.append(
                f"{len(self._by_truth)} of the grader's answers were counted by their truth in Python: "
                f"{self._by_truth[0]}. A suite takes such an answer for no verdict."
            )
        if self._guesses:
            roles = {True: "an action", False: "a lookup", None: "neither"}
            guesses = ", ".join(f"{tool} as {roles[mutates]}" for tool, mutates in sorted(self._guesses.items()))
            notes.append(f"Going by their names, it took {guesses}. To name the actions yourself, use --action TOOL.")
        return notes


def attachment(report: AuditReport, cases: Sequence[ScoredCase]) -> Json:
    """What is kept beside an audit: where the grader is defined, and the changed runs that it got wrong.

    A reproduction needs these exactly as they were, so they are not redacted.
    """
    packed, shared = pack(cases)
    return {"grader": report.grader.model_dump(), "cases": packed, "shared": shared}


def stored_audits() -> dict[str, Path]:
    """The file of each audit by its id, oldest first: kept results, and files in the store's `audits/` folder."""
    files = (store_root() / "audits").glob("*-*.json")
    found = [(path.stem.partition("-")[0], path.stem.rpartition("-")[2], path) for path in files]
    found += [(f"{each.created_ns:020d}", each.id, each.path) for each in kept_results() if each.kind == "audit"]
    return {name: path for _, name, path in sorted(found)}


def read_audit(reference: Source | None) -> tuple[AuditReport, list[ScoredCase], str | None]:
    """The latest audit, or the one with this id, prefix of an id, or path; its cases; and its id as a result."""
    if reference is not None:
        path = Path(reference) if is_path(reference) else by_prefix(str(reference), stored_audits(), "audit")
    elif audits := stored_audits():
        path = list(audits.values())[-1]
    else:
        raise UnknownReference(
            f"There is no audit in {store_root()}. Run `runtape-sdk audit` first, "
            "or name failing runs with --grader, or a step with its check."
        )
    summary = read_summary(path) if is_result_file(path) else None
    if summary and summary.kind != "audit":
        raise UnreadableFile(f"{path} holds a result of the kind {summary.kind!r}, not an audit.")
    record = read_data(summary, attachment=True) if summary else read_record(path, _RECORD_VERSION, "audit")
    try:
        cases = [
            ScoredCase(**case | {"subject": unpack(case["subject"], record["shared"])}) for case in record["cases"]
        ]
        report = AuditReport.model_validate(
            read_data(summary) | {"grader": record["grader"]} if summary else record["audit"]
        )
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise UnreadableFile(f"{path} is a damaged audit ({type(error).__name__}). Run the audit again.") from error
    if path.resolve().parent not in (results_folder().resolve(), (store_root() / "audits").resolve()):
        # Someone else's file must not choose the code that a script carries and runs.
        return report.model_copy(update={"grader": Scorer(kind="grader", name=report.grader.name)}), cases, None
    return report, cases, summary.id if summary else None
