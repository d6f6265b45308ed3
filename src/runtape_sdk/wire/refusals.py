"""What a provider's error says: whether to ask again, when, and with which change to the request."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import ProviderError
from runtape_sdk.wire.base import without

SAMPLING = ("temperature", "top_p", "top_k", "seed")
# Both of these come as a 429, and no wait mends either.
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|billing_not_active|credit_balance_exhausted|_spend_limit_exceeded")
_TOO_LARGE = "Request too large"
_UNSUPPORTED = re.compile(
    r"unsupported|not support|deprecated|unknown|unrecognized|not permitted|not allowed", re.IGNORECASE
)


def provider_error(message: str, status: int | None, headers: Mapping[str, str], body: object) -> ProviderError:
    if status == 429 and _TOO_LARGE in str(body):
        return ProviderError(message, 413)
    should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    if status == 429 and _OUT_OF_CREDIT.search(str(body)):
        should_retry = False
    return ProviderError(message, status, _retry_after(headers), should_retry)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return mktime_tz(date) - time.time()
    return None


def without_refused_settings(request: Json, complaint: str) -> Json:
    """Reasoning models take no sampling settings, which matters when a rerun asks another model than the recorded."""
    if not _UNSUPPORTED.search(complaint):
        return request
    return without(request, *(name for name in SAMPLING if re.search(rf"\b{name}\b", complaint)))
