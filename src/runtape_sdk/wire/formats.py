"""The wire formats, by name."""

from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.wire.base import WireFormat
from runtape_sdk.wire.openai_chat import OPENAI_CHAT

FORMATS: dict[str, WireFormat] = {wire.name: wire for wire in [OPENAI_CHAT]}


def wire_format(name: str) -> WireFormat:
    if name not in FORMATS:
        raise CannotReplay(
            f"The wire format {name!r} is not known (known: {', '.join(FORMATS)}). "
            "Upgrade runtape-sdk, or install the integration that recorded the run."
        )
    return FORMATS[name]
