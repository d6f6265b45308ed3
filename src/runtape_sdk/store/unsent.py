"""Reads the messages of an imported conversation that no request holds, such as the user's last one."""

import json

from runtape_sdk.core.run import Step
from runtape_sdk.store import names
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.wire.formats import find_format
from runtape_sdk.wire.messages import Message, messages_in


def unsent_after(step: Step) -> list[Message]:
    """The messages that followed the step in its log, and were never sent to the model."""
    if names.UNSENT not in step.attributes:
        return []
    try:
        stored = json.loads(step.attributes[names.UNSENT])
        wire = find_format(stored["format"])
        return messages_in(wire, wire.history_field if wire else "messages", stored["messages"])
    except MALFORMED:  # shown as it is, since it may come from anyone's file
        return [Message(step.attributes[names.UNSENT], [])]
