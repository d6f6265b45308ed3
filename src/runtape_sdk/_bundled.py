"""What the bundled integrations use of the SDK beyond `runtape_sdk.integrations`. It may change in any release."""

from runtape_sdk.capture.outgoing import OutgoingRequest
from runtape_sdk.core.awaiting import wait
from runtape_sdk.core.values import plain
from runtape_sdk.wire.formats import wire_format
from runtape_sdk.wire.rate_limits import note_rate_limits
from runtape_sdk.wire.watching import assemble_stream

__all__ = ["OutgoingRequest", "assemble_stream", "note_rate_limits", "plain", "wait", "wire_format"]
