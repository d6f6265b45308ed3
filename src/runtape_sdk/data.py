"""The types of what results hold, for annotations. They are frozen, and are read and not made."""

from runtape_sdk.core.budget import Bill, StopReason
from runtape_sdk.core.evidence import Evidence, Rate
from runtape_sdk.core.interventions import Piece, TextSource
from runtape_sdk.core.run import RunLabel
from runtape_sdk.features.ablate.results import Cause, NeededInput
from runtape_sdk.features.compare.results import ChangedDecision, ChangeGroup, RequestChange
from runtape_sdk.features.diff.results import Divergence
from runtape_sdk.features.fix.results import Candidate
from runtape_sdk.features.grep import Trail
from runtape_sdk.features.patch.results import Patch
from runtape_sdk.features.suite.results import TaskResult
from runtape_sdk.features.triage.results import Group, TriagedRun
from runtape_sdk.store.results import ResultSummary

__all__ = [
    "Bill",
    "Candidate",
    "Cause",
    "ChangeGroup",
    "ChangedDecision",
    "Divergence",
    "Evidence",
    "Group",
    "NeededInput",
    "Patch",
    "Piece",
    "Rate",
    "RequestChange",
    "ResultSummary",
    "RunLabel",
    "StopReason",
    "TaskResult",
    "TextSource",
    "Trail",
    "TriagedRun",
]
