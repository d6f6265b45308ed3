"""Braintrust's log events, as its API answers and its UI exports them."""

from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store.importers.json_strings import parsed, parsed_object
from runtape_sdk.store.importers.services import fields
from runtape_sdk.store.importers.times import moment
from runtape_sdk.wire.base import objects


def is_event(row: Json) -> bool:
    return "span_id" in row and "root_span_id" in row


def as_span(event: Json) -> Json:
    described, metadata, metrics = (parsed_object(event.get(key)) for key in ("span_attributes", "metadata", "metrics"))
    parents = parsed(event.get("span_parents"))
    attributes = {
        fields.KIND: described.get("type") or "chain",
        fields.INPUT: event.get("input"),
        fields.OUTPUT: event.get("output"),
    }
    if described.get("type") == "llm":
        attributes |= _exchange(parsed(event.get("input")), parsed(event.get("output")), metadata)
        attributes |= fields.token_counts(
            *map(metrics.get, ("prompt_tokens", "completion_tokens", "prompt_cached_tokens"))
        )
    else:
        attributes["metadata"] = metadata
    return {
        "trace_id": event["root_span_id"],
        "span_id": event["span_id"],
        "parent_id": parents[0] if isinstance(parents, list) and parents else None,
        "name": described.get("name"),
        "start_time": moment(metrics.get("start") or event.get("created")),
        "end_time": moment(metrics.get("end")),
        "status": fields.status(event.get("error")),
        "attributes": attributes,
    }


def _exchange(given: Any, result: Any, metadata: Json) -> Json:
    """The attributes of a model call.

    The input is the messages alone, and the rest of the request is in the metadata.
    """
    said, items = [each for _, each in objects(given)], [each for _, each in objects(result)]
    if metadata.get("provider") == "anthropic" and said and said[-1].get("role") == "system":
        given = [given[-1], *given[:-1]]  # its wrapper adds the system prompt last
    is_choices = any("message" in item for item in items)
    is_items = any(item.get("type") in ("message", "function_call", "reasoning") for item in items)
    return {
        fields.INPUT: given,
        fields.OUTPUT: {"choices": result} if is_choices else result,
        fields.SETTINGS: metadata,
        fields.PROVIDER: metadata.get("provider"),
        "gen_ai.system_instructions": metadata.get("instructions"),
        "openai.api.type": "responses" if is_items else None,
    }
