"""How a play ended, before any grader has looked."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runtape_sdk.core.budget import StopReason
from runtape_sdk.core.data import shorten
from runtape_sdk.core.errors import ProviderError, RuntapeError
from runtape_sdk.core.failures import Failure
from runtape_sdk.core.recovered import InDoubt
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.core.resumed import ReplayMiss
from runtape_sdk.engine.faults import Tally
from runtape_sdk.engine.live_calls import OutOfBudget
from runtape_sdk.engine.rerun import Played
from runtape_sdk.harness.overrunning import Overran
from runtape_sdk.harness.scripts import ScriptEnded


@dataclass(frozen=True)
class Ending:
    tally: Tally
    path: Path | None = None
    value: Any = None
    exception: BaseException | None = None
    failure_class: str | None = None
    """Set when the run has failed, whatever a grader would say."""
    unknown: bool = False
    detail: str = ""
    stopped: StopReason | None = None


def ending_of(played: Played, tally: Tally, *, live: bool) -> Ending:
    failure, path = played.failure, played.run.path
    if failure is None or isinstance(failure, InDoubt):
        return Ending(tally, path, played.value, failure or played.exception)
    if isinstance(failure, OutOfBudget) and live:
        detail = f"{failure} Raise it with --budget, --max-tokens or --max-money."
        return Ending(tally, path, unknown=True, detail=detail, stopped=StopReason.BUDGET)
    if isinstance(failure, OutOfBudget):
        detail = "The agent did not stop asking its model. If it needs so many turns, give it a Budget(steps=...)."
        return Ending(tally, path, failure_class=Failure.BUDGET_EXCEEDED.value, detail=detail)
    if isinstance(failure, KeyboardInterrupt):
        return interrupted(tally, path)
    if isinstance(failure, ReplayMiss):
        # Its last line is advice for `resume`.
        return Ending(tally, path, failure_class="off_tape", detail=str(failure).rpartition("\n")[0])
    if isinstance(failure, Overran):
        return Ending(tally, path, failure_class="too_slow", detail=str(failure))
    if isinstance(failure, ScriptEnded):
        return Ending(tally, path, failure_class="off_script", detail=str(failure))
    ours = isinstance(failure, RuntapeError) and (live or not isinstance(failure, ProviderError))
    return Ending(tally, path, unknown=True, detail=str(failure) if ours else f"The script raised {located(failure)}")


def interrupted(tally: Tally, path: Path | None = None) -> Ending:
    return Ending(tally, path, unknown=True, detail="The suite was interrupted.", stopped=StopReason.INTERRUPTED)


def said(error: BaseException) -> str:
    return shorten(redact_text(f"{type(error).__name__}: {error}".removesuffix(": ")), 2000)


def located(error: BaseException) -> str:
    """With the last place in the user's own code."""
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    others = (str(Path(__file__).parents[1]), str(Path(traceback.__file__).parent), "<")
    own = [frame for frame in frames if not frame.filename.startswith(others) and "site-packages" not in frame.filename]
    return said(error) + (f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else "")
