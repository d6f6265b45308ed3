"""Reads a provider's failure: whether to ask again, when, and whether it may have been billed."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from runtape_sdk.core.data import shorten
from runtape_sdk.core.errors import Garbled, Lost, ProviderError
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.wire.rate_limits import DURATION, note_rate_limits, seconds_in

NEVER_FITS = (
    "One request is larger than the account's rate limit, so no wait will help. "
    "Raise the limit, lower the request's limit on output tokens, or rerun on another model."
)
_SPENT = "The account's credit or quota is spent, so a short wait will not help."

# OpenAI's codes, and Anthropic's sentences.
_OUT_OF_CREDIT = re.compile(
    r"insufficient_quota|billing_not_active|credit_balance_exhausted|_spend_limit_exceeded"
    r"|credit balance is too low|reached your specified (workspace )?API usage limits"
)
# Gemini's and Bedrock's. Gemini asks for a wait of seconds even when the quota is a day's, or is zero.
_OUT_OF_QUOTA = re.compile(r"PerDayPer|\blimit: 0\b|Too many tokens per day")
# Azure answers a request that is larger than the limit by asking for a day's wait.
_TOO_LARGE = re.compile(r"Request too large|exceeded token rate limit.*retry after 86400 seconds")
_LIMIT_AND_SIZE = re.compile(r"Limit:? (\d{1,12}),(?: Used \d+,)? Requested:? ~?(\d{1,12})")
# Groq (400), Bedrock (424), and OpenAI, llama.cpp and Ollama (500).
_GARBLED = re.compile(
    r"tool_use_failed|output_parse_failed|json_validate_failed|failed_generation"
    r"|model produced invalid|(failed to parse|error parsing) tool call",
    re.I,
)
_WAIT_IN_TEXT = re.compile(
    rf"(?:try again in|retry in|retry after|retryDelay\W+) ?({DURATION})(?= second|\W*$|[.'\",])", re.I
)
_WANTS_STREAM = re.compile(
    r"non-?stream|only supports? stream|enable the stream|stream\W* must be (set to )?\W?true|stream\W{0,3}= ?true"
    r"|streaming is required",
    re.I,
)
# The status that goes with an error's code or type, for one that came inside a 200.
_STATUS_OF_NAME = {
    401: r"authentication_error|invalid_api_key|unauthenticated",
    403: r"permission_(error|denied)",
    404: r"(model_)?not_found(_error)?",
    413: r"request_too_large",
    429: r"rate_limit\w*|resource_exhausted|insufficient_quota|too_many_requests|throttlingexception",
    529: r"\w*overloaded\w*|(service_?)?unavailable(exception)?",
    500: r"(internal_)?server_error|api_error|internal",
    400: r"invalid_\w+|context_length_exceeded|\w*content_(filter|policy)\w*|\w*image\w*|validationexception",
}


def provider_error(
    message: str,
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
    body: object = None,
    *,
    billed: bool = False,
) -> ProviderError:
    """Make the error to raise for a failed request, with its message redacted.

    Without a `status`, as for an error in mid-stream, the one in the body counts. `billed` says that the provider was
    at work on an answer that never came whole.
    """
    said, headers = f"{message} {body or ''}", {name.lower(): value for name, value in (headers or {}).items()}
    message, status = shorten(redact_text(message), 400), status or _status_in(body)
    note_rate_limits(headers)
    if billed:
        return Lost(f"{message} The provider may have billed it, so it counts against the budget.")
    if _GARBLED.search(said):
        return Garbled(message, status)
    if status == 402 or (status == 429 and _OUT_OF_QUOTA.search(said)) or _OUT_OF_CREDIT.search(said):
        return ProviderError(f"{message} {_SPENT}", 429 if status == 429 else 402, should_retry=False)
    sizes = _LIMIT_AND_SIZE.search(said)
    if status in (413, 429) and (_TOO_LARGE.search(said) or (sizes and int(sizes[2]) > int(sizes[1]))):
        return ProviderError(f"{message} {NEVER_FITS}", 413)
    should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    return ProviderError(message, status, _retry_after(headers, said), should_retry)


def error_within(held: object) -> ProviderError:
    """The error to raise for one that a response holds though its status was good."""
    return provider_error(f"The provider's response held an error: {held}", body=held)


def wants_stream(error: ProviderError) -> bool:
    """Whether the provider says that it answers this request only as a stream."""
    return bool(_WANTS_STREAM.search(str(error)))


def _status_in(body: object) -> int | None:
    while isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    fields = ("code", "status", "status_code", "type")
    named = [str(body.get(field)).lower() for field in fields] if isinstance(body, dict) else []
    numbers = [int(name) for name in named if re.fullmatch(r"[45]\d\d", name)]
    meant = [status for name in named for status, names in _STATUS_OF_NAME.items() if re.fullmatch(names, name)]
    return next(iter(numbers + meant), None)


def _retry_after(headers: Mapping[str, str], said: str) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return mktime_tz(date) - time.time()
    # Gemini says it only in the body, and gateways often pass on the body alone.
    return seconds_in(found[1].lower()) if (found := _WAIT_IN_TEXT.search(said)) else None
