"""What it takes to record and replay another framework's tools, or another provider's model calls.

The bundled integrations import nothing else of the SDK's but its other public modules.
"""

from runtape_sdk.capture.active_run import ActiveRun, current_run
from runtape_sdk.capture.integrations import Connector, DrivenModel, Integration
from runtape_sdk.capture.model_calls import ModelCall
from runtape_sdk.capture.outgoing import OutgoingRequest
from runtape_sdk.capture.own_errors import LogErrors
from runtape_sdk.capture.playback import Taped
from runtape_sdk.capture.recording import halt_replay
from runtape_sdk.capture.retrieval import retrieved
from runtape_sdk.capture.seams import Seam
from runtape_sdk.capture.tools import call_tool, call_tool_async, declare_tools
from runtape_sdk.core.awaiting import wait
from runtape_sdk.core.reply import Usage
from runtape_sdk.core.run import Endpoint
from runtape_sdk.core.values import plain
from runtape_sdk.wire.base import Exchange, Slot, WireFormat
from runtape_sdk.wire.formats import wire_format
from runtape_sdk.wire.rate_limits import note_rate_limits
from runtape_sdk.wire.refusals import provider_error
from runtape_sdk.wire.watching import assemble_stream

__all__ = [
    "ActiveRun",
    "Connector",
    "DrivenModel",
    "Endpoint",
    "Exchange",
    "Integration",
    "LogErrors",
    "ModelCall",
    "OutgoingRequest",
    "Seam",
    "Slot",
    "Taped",
    "Usage",
    "WireFormat",
    "assemble_stream",
    "call_tool",
    "call_tool_async",
    "current_run",
    "declare_tools",
    "halt_replay",
    "note_rate_limits",
    "plain",
    "provider_error",
    "retrieved",
    "wait",
    "wire_format",
]
