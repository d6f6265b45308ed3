"""A reproduction script, and what running it gave."""

import shlex

from rich.console import Group, RenderableType

from runtape_sdk.report.terminal import counted, facts, safe
from runtape_sdk.repro.script import Script
from runtape_sdk.repro.verification import Verification


def render_script(script: Script, *, advise: bool = True) -> RenderableType:
    probes = ", ".join(f"{count} {probe}" for probe, count in script.probes.items())
    return facts(
        ("Wrote", script.path),
        ("Cases", f"{script.cases:,}: {probes}"),
        ("Scored by", script.scorer),
        ("Carries", ", ".join(script.files) or None),
        ("Pins", ", ".join(script.packages) or "nothing: it needs only Python"),
        *(("Note", note) for note in script.notes),
        ("Next", f"runtape-sdk repro --script {shlex.quote(str(script.path))}" if advise else None),
    )


def render_verification(result: Verification) -> RenderableType:
    if result.problem:
        outputs = safe("could not tell: the script did not reach its end", "bold yellow")
    elif result.identical:
        outputs = safe("identical in two fresh virtualenvs", "bold green")
    else:
        outputs = safe("not identical in two fresh virtualenvs", "bold red")
    failing = None if result.problem else "not known: the script printed no count"
    if result.cases is not None:
        failing = f"{result.still_failing:,} of {counted(result.cases, 'case')}"
    unsteady = f"{counted(result.unsteady or 0, 'case')} got both verdicts in one run: the grader is not deterministic"
    summary = facts(
        ("Command", result.command),
        ("Outputs", outputs),
        ("Problem", result.problem),
        ("Still failing", failing),
        ("Errors", f"the grader raised on {counted(result.errors, 'case')}" if result.errors else None),
        ("Unsteady", unsteady if result.unsteady else None),
        ("First output", result.output),
        ("Second output", result.second_output),
        *(("Note", note) for note in result.notes),
    )
    return Group(summary, "", safe(result.difference)) if result.difference else summary
