"""The types of what results hold, for annotations. They are frozen, and are read and not made."""

from runtape_sdk.ablation.results import Cause, NeededInput
from runtape_sdk.alignment.mentions import Trail
from runtape_sdk.alignment.result import Divergence
from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.evidence import Evidence, Rate
from runtape_sdk.core.interventions import Piece
from runtape_sdk.fixes.results import Candidate
from runtape_sdk.fleet.results import Group, TriagedRun
from runtape_sdk.harness.results import TaskResult
from runtape_sdk.patches.findings import Patch
from runtape_sdk.store.results import ResultSummary

__all__ = [
    "Bill",
    "Candidate",
    "Cause",
    "Divergence",
    "Evidence",
    "Group",
    "NeededInput",
    "Patch",
    "Piece",
    "Rate",
    "ResultSummary",
    "StopReason",
    "TaskResult",
    "Trail",
    "TriagedRun",
]
