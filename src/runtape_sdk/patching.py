"""What goes into `Replay.patch`: environments to replay a run in, and what it takes to write a patch family."""

from runtape_sdk.api.patched import Baselines, PatchReport
from runtape_sdk.patches.case import Case
from runtape_sdk.patches.edits import Edit, Proposal
from runtape_sdk.patches.environment import Environment
from runtape_sdk.patches.environments.folder import FolderEnvironment
from runtape_sdk.patches.environments.python_state import PythonEnvironment
from runtape_sdk.patches.environments.sqlite import SQLiteEnvironment

__all__ = [
    "Baselines",
    "Case",
    "Edit",
    "Environment",
    "FolderEnvironment",
    "PatchReport",
    "Proposal",
    "PythonEnvironment",
    "SQLiteEnvironment",
]
