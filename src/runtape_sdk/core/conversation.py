"""Reads and stores the id of the conversation in which a run is a turn."""

from collections.abc import Mapping
from typing import Any

from runtape_sdk.core.redaction import keyed_digest, redact_text

CONVERSATION_ID = "gen_ai.conversation.id"
SESSION_ID = "session.id"


def conversation_in(attributes: Mapping[str, Any], metadata: Mapping[str, Any]) -> str | None:
    """The id in a run's root step, or else in its metadata, where an import puts another tracer's."""
    found = (attributes.get(CONVERSATION_ID), metadata.get(CONVERSATION_ID), metadata.get(SESSION_ID))
    return next((str(each) for each in found if type(each) in (str, int) and each != ""), None)


def stored_id(given: str) -> str:
    """The id as a run file holds it: a keyed digest, if a redaction rule would hide any of it.

    A placeholder is too short for this, since among thousands of phone numbers two would share one.
    """
    return given if redact_text(given) == given else f"redacted-{keyed_digest(given)[:16]}"
