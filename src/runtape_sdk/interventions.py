"""Changes to try, as data: for `sample`, `fix` and `resume`."""

from runtape_sdk.core.interventions import AddRule, Remove, Replace, SetOption
from runtape_sdk.core.run_interventions import Fault, ReplaceResult, SetPrompt

__all__ = ["AddRule", "Fault", "Remove", "Replace", "ReplaceResult", "SetOption", "SetPrompt"]
