"""What goes into `Replay.resume`, and what comes out."""

from runtape_sdk.api.resuming import ResumedRun
from runtape_sdk.core.interventions import AddRule, Remove, Replace, SetOption
from runtape_sdk.core.resumed import ReplayMiss
from runtape_sdk.core.run_interventions import ReplaceResult, SetPrompt

__all__ = ["AddRule", "Remove", "Replace", "ReplaceResult", "ReplayMiss", "ResumedRun", "SetOption", "SetPrompt"]
