"""Reads the kinds of field that several services' rows have, and names the attributes that they become."""

import json
from contextlib import suppress
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store.importers.times import since_1970
from runtape_sdk.store.text import too_deep

# OpenInference's names, since they have a place for a whole request and a whole response.
KIND, INPUT, OUTPUT = "openinference.span.kind", "input.value", "output.value"
MODEL, PROVIDER, SETTINGS = "llm.model_name", "llm.provider", "llm.invocation_parameters"


def decoded(value: Any) -> Any:
    """The value that JSON text spells. Anything else stays as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return value if too_deep(inner := json.loads(value, strict=False)) else inner
    return value


def moment(value: Any) -> Any:
    """A date as it is, or nanoseconds for a count since 1970, whose unit is told by its size."""
    count = decoded(value)
    return since_1970(count) if isinstance(count, int | float) else value


def status(error: Any) -> Json:
    return {"code": "ERROR", "message": error if isinstance(error, str) else json.dumps(error)} if error else {}


def token_counts(prompt: Any, completion: Any, cached: Any = None) -> Json:
    return {
        "llm.token_count.prompt": prompt,
        "llm.token_count.completion": completion,
        "llm.token_count.prompt_details.cache_read": cached,
    }
