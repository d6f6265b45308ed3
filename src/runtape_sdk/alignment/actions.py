"""A tool call, reduced to what it does."""

import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.matching import CallPattern
from runtape_sdk.core.reply import ToolCall

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_READ_VERBS = re.compile(
    r"get|list|search|find|read|look|lookup|fetch|query|retrieve|check|view|show|describe|inspect|browse|load|count"
    r"|calculate|calculator|calc|compute|verify|validate|grep|glob|ls|cat|peek|poll|wait|sleep|preview|estimate|is|has"
)
_WRITE_VERBS = re.compile(
    r"create|update|delete|remove|set|send|write|add|insert|cancel|book|pay|charge|modify|edit|post|put|save|mark|move"
    r"|replace|apply|issue|submit|change|reset|adjust|override|publish|upload|clear|close|approve|assign|grant|revoke"
)
_READ_NOUNS = re.compile(
    r"status|details?|info|total|balance|history|policy|prices?|rates?|profile|weather|forecast|availability|docs|faq"
    r"|stats|metrics|logs|time|date|inventory|catalog|eligibility"
)
_TWO_STEPS = re.compile(r"\bcheck (in|out)\b|\b(and|or|then)\b")
_THOUGHTS = re.compile(r"think|thinking|thought|thoughts|reflect|reflection|scratchpad")
_PER_CALL = re.compile(r"(tool_)?call_id|trace_id|span_id|correlation_id|idempotency_key|nonce")


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def named_like_a_read(tool: str) -> bool:
    """A guess, for a tool of which neither a state nor `mutates=` tells."""
    parts = words(tool)
    reads = [bool(_READ_VERBS.fullmatch(p)) for p in parts if _READ_VERBS.fullmatch(p) or _WRITE_VERBS.fullmatch(p)]
    if _TWO_STEPS.search(" ".join(parts)):  # find_and_replace, check_in
        return len(reads) > 1 and all(reads)
    return reads[0] if reads else any(map(_READ_NOUNS.fullmatch, parts[-1:]))


def named_like_a_thought(tool: str) -> bool:
    parts = words(tool)
    return any(map(_THOUGHTS.fullmatch, parts)) and not any(map(_WRITE_VERBS.fullmatch, parts))


def deciding_arguments(call: ToolCall, schemas: dict[str, Json]) -> Json:
    """Without prose, ids of the call itself, and arguments that have their default."""
    if call.malformed is not None:
        return {"(malformed)": call.malformed}
    properties = schemas.get(call.name, {}).get("properties")
    described = properties if isinstance(properties, dict) else {}
    defaults = {name: part.get("default") for name, part in described.items() if isinstance(part, dict)}
    return {
        name: value
        for name, value in CallPattern(call, schemas).arguments.items()
        if canonical(value) != canonical(defaults.get(name)) and not _PER_CALL.fullmatch("_".join(words(name)))
    }


def as_number(value: Any) -> Decimal | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if is_number or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        number = Decimal(str(value))
        return number if number.is_finite() else None
    return None


def token(value: Any) -> str:
    """One text for a scalar however it is written: 40, 40.0 and "40.00" are one amount."""
    if (number := as_number(value)) is not None:
        text = f"{number:f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    return " ".join(value.split()) if isinstance(value, str) else json.dumps(value, default=str)


def canonical(value: Any, scalar: Callable[[Any], str] = token) -> str:
    """Equal for values that mean the same. As everywhere in the SDK, the order of a list does not count."""
    if isinstance(value, dict):
        return "{" + ",".join(sorted(f"{key!r}:{canonical(item, scalar)}" for key, item in value.items())) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(sorted(canonical(item, scalar) for item in value)) + "]"
    return "null" if value is None else repr(scalar(value))


def named_scalars(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each string and number, with the nearest key above it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from named_scalars(item, key)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from named_scalars(item, name)
    elif value is not None and not isinstance(value, bool):
        yield name, value
