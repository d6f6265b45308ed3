"""Reads the kinds of field that several services' rows have, and names the attributes that they become."""

import json
from typing import Any

from runtape_sdk.core.data import Json

# OpenInference's names, since they have a place for a whole request and a whole response.
KIND, INPUT, OUTPUT = "openinference.span.kind", "input.value", "output.value"
MODEL, PROVIDER, SETTINGS = "llm.model_name", "llm.provider", "llm.invocation_parameters"


def status(error: Any) -> Json:
    return {"code": "ERROR", "message": error if isinstance(error, str) else json.dumps(error)} if error else {}


def token_counts(prompt: Any, completion: Any, cached: Any = None) -> Json:
    return {
        "llm.token_count.prompt": prompt,
        "llm.token_count.completion": completion,
        "llm.token_count.prompt_details.cache_read": cached,
    }
