"""Record and replay another framework's tools, or another provider's model calls."""

from runtape_sdk.capture.active_run import ActiveRun, current_run
from runtape_sdk.capture.integrations import Connector, DrivenModel, Integration
from runtape_sdk.capture.model_calls import ModelCall
from runtape_sdk.capture.own_errors import LogErrors
from runtape_sdk.capture.playback import Taped
from runtape_sdk.capture.recording import halt_replay
from runtape_sdk.capture.seams import Seam
from runtape_sdk.capture.tools import call_tool, call_tool_async, declare_tools
from runtape_sdk.core.reply import Usage
from runtape_sdk.core.run import Endpoint
from runtape_sdk.wire.base import Exchange, Slot, WireFormat
from runtape_sdk.wire.refusals import provider_error

__all__ = [
    "ActiveRun",
    "Connector",
    "DrivenModel",
    "Endpoint",
    "Exchange",
    "Integration",
    "LogErrors",
    "ModelCall",
    "Seam",
    "Slot",
    "Taped",
    "Usage",
    "WireFormat",
    "call_tool",
    "call_tool_async",
    "current_run",
    "declare_tools",
    "halt_replay",
    "provider_error",
]
