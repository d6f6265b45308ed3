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
from runtape_sdk.wire.anthropic_messages import ANTHROPIC_MESSAGES
from runtape_sdk.wire.base import Exchange, Rebuilt, Slot, Turn, WireFormat
from runtape_sdk.wire.bedrock_converse import CONVERSE
from runtape_sdk.wire.gemini import GEMINI
from runtape_sdk.wire.ollama_chat import OLLAMA_CHAT
from runtape_sdk.wire.openai_chat import OPENAI_CHAT
from runtape_sdk.wire.openai_responses import OPENAI_RESPONSES
from runtape_sdk.wire.rate_limits import note_rate_limits
from runtape_sdk.wire.refusals import provider_error
from runtape_sdk.wire.watching import assemble_stream

__all__ = [
    "ANTHROPIC_MESSAGES",
    "CONVERSE",
    "GEMINI",
    "OLLAMA_CHAT",
    "OPENAI_CHAT",
    "OPENAI_RESPONSES",
    "ActiveRun",
    "Connector",
    "DrivenModel",
    "Endpoint",
    "Exchange",
    "Integration",
    "LogErrors",
    "ModelCall",
    "OutgoingRequest",
    "Rebuilt",
    "Seam",
    "Slot",
    "Taped",
    "Turn",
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
]
