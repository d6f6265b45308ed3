"""What all readers need to make steps and runs: ids, redaction, a response's fields, and words for what is amiss."""

import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Any

from runtape_sdk.core.data import Json, is_blob
from runtape_sdk.core.redaction import redact_text, redact_value
from runtape_sdk.core.run import Run
from runtape_sdk.store.importers import providers
from runtape_sdk.wire.formats import wire_format

UNKNOWN_MESSAGE = "a message in a form that is not known"
NO_MAX_TOKENS = f"The record has no max_tokens, which this API needs, so reruns ask for {providers.USUAL_MAX_TOKENS}."
_SHARED_PROBLEMS = 20


def lost_line(number: int | None) -> str:
    return f"what line {number} held, which is damaged"


def foreign_part(kind: str) -> str:
    return f"a part of type {kind!r:.40} in a form that the API takes"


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


def with_problems(runs: Sequence[Run], problems: list[str]) -> list[Run]:
    """A file's runs, each with the file's problems before its own."""
    # Only the last run names them all. If each did, their number would grow with the square of the file.
    shared = (problems if run is runs[-1] else problems[:_SHARED_PROBLEMS] for run in runs)
    return [run.model_copy(update={"problems": (*of, *run.problems)}) for run, of in zip(runs, shared, strict=True)]


def runs_of_file(runs: Sequence[Run], problems: list[str]) -> list[Run]:
    """As `with_problems`. If no run has a model or tool step there are none, and their problems become the file's."""
    if any(run.steps[1:] for run in runs):
        return with_problems(runs, problems)
    problems += [problem for run in runs for problem in run.problems]
    return []
