"""The wire formats, by name."""

from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.wire.anthropic_messages import ANTHROPIC_MESSAGES
from runtape_sdk.wire.base import WireFormat
from runtape_sdk.wire.openai_chat import OPENAI_CHAT
from runtape_sdk.wire.openai_responses import OPENAI_RESPONSES

_KNOWN: list[WireFormat] = [OPENAI_CHAT, OPENAI_RESPONSES, ANTHROPIC_MESSAGES]
FORMATS = {wire.name: wire for wire in _KNOWN}


def wire_format(name: str) -> WireFormat:
    if name not in FORMATS:
        raise CannotReplay(
            f"The wire format {name!r} is not known (known: {', '.join(FORMATS)}). "
            "Upgrade runtape-sdk, or install the integration that recorded the run."
        )
    return FORMATS[name]
