"""A tool's result, reduced to a code and to the values in it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from runtape_sdk.core.data import JsonPath
from runtape_sdk.patches.calls import parsed

_ERROR_TEXT = re.compile(
    r"\s*((?i:error|failed|failure|exception)\s*([:!.-]|$)|(?i:error|failed) (?i:executing|while|calling|to|code)\b"
    r"|(?i:an error occurred)|ERROR\b|[A-Z]\w*(Error|Exception)[:(]|Traceback \("
    r"|(?i:(\S+ ){0,3}(not found|timed out)|timeout|rate limit(ed| exceeded))\W*$)"
)
_CODE_KEYS = ("status_code", "statusCode", "error_code", "exit_code", "returncode", "status", "code", "outcome")
_FAILED = re.compile(r"(?i)error|failed|failure|timeout|timed_out|rate_limited|[45]\d\d")
_WORD = re.compile(r"[A-Za-z][A-Za-z_ -]{0,31}|[A-Z]+_?\d{1,4}|-?\d{1,3}")
_TOKEN = re.compile(r"[\w#/][\w@.#/:+-]*\w|\w")


class Code(NamedTuple):
    text: str
    failed: bool = False


def code_of(result: Any, error: str | None = None) -> Code:
    """How a call came out, without the wording or the content."""
    if error is not None:
        kind = error.partition(":")[0]
        return Code(f"error {kind}" if kind.isidentifier() and kind.lower() != "error" else "error", True)
    value = parsed(result)
    if isinstance(value, str) and _ERROR_TEXT.match(value):
        return Code("error", True)
    if isinstance(value, dict) and value:
        return _record_code(value)
    return Code("empty" if value in ([], {}) else "ok")


def _record_code(record: dict[str, Any]) -> Code:
    error = record.get("error") or record.get("errors") or record.get("isError") or record.get("is_error")
    failed = bool(error) or record.get("ok") is False or record.get("success") is False
    holder = record | error if isinstance(error, dict) else record
    for key in _CODE_KEYS:
        # A bare `code` is as often a voucher or an airport as an outcome.
        if key in holder and _WORD.fullmatch(code := str(holder[key])) and (key != "code" or failed or code.isdigit()):
            exited = key in ("exit_code", "returncode") and code != "0"
            return Code(f"{key} {code}", failed or exited or _FAILED.fullmatch(code) is not None)
    if isinstance(error, str) and error.isidentifier():
        return Code(f"error {error}", True)
    return Code("error" if failed else "ok", failed)


def values_in(value: Any, path: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    """Whatever an agent could copy from a result into an argument: values, keys, and the words of a text."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from values_in(item, (*path, key))
            yield (*path, key), key
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from values_in(item, (*path, position))
    elif value is not None and not isinstance(value, bool):
        yield path, value
        if isinstance(value, str) and not _TOKEN.fullmatch(value):
            yield from ((path, word) for word in _TOKEN.findall(value))
