"""What all readers need to make a step: an id, redaction, a response's fields, and the words for what it lacks."""

import hashlib
from functools import cache
from typing import Any

from runtape_sdk.core.data import Json, is_blob
from runtape_sdk.core.redaction import redact_text, redact_value
from runtape_sdk.store.importers import providers
from runtape_sdk.wire.formats import wire_format

NO_MAX_TOKENS = f"The record has no max_tokens, which this API needs, so reruns ask for {providers.USUAL_MAX_TOKENS}."


def digest(text: str, length: int) -> str:
    """Makes an id from content, so that it is the same each time a file is read."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


class Redactor:
    """Redacts as the recorder does. Each text is searched once, though every later request repeats it."""

    def __init__(self) -> None:
        self._text = cache(lambda text: text if is_blob(text) else redact_text(text))

    def __call__(self, value: Any) -> Any:
        return redact_value(value, self._text)


def response_fields(wire: str, response: Json | None) -> Json:
    if not response:
        return {}
    reader = wire_format(wire)
    return {"result": response, "reply": next(iter(reader.replies(response)), None), "usage": reader.usage(response)}
