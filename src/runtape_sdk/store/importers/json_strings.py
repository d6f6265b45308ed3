"""Reads the JSON that logs hold as text within their own JSON."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.store.text import DECODER, too_deep

_LONGEST_REPR = 2**22
_LONGEST_CUT_MARK = 20
_OPENS_JSON = re.compile(r'\s*(?:\[\s*)*\{\s*"')


def decoded(value: Any) -> Any:
    """The value that JSON text spells. Anything else stays as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return value if too_deep(inner := DECODER.decode(value)) else inner
    return value


def parsed(value: Any) -> Any:
    """The object or list that a string holds. Anything else stays as it is."""
    return decoded(value) if isinstance(value, str) and value.lstrip()[:1] in ("{", "[") else value


def parsed_object(value: Any) -> Json:
    """The object that a value is, or that a string holds. For anything else it is empty."""
    inner = parsed(value)
    return dict(inner) if isinstance(inner, dict) else {}


def parsed_repr(value: Any) -> Any:
    """As `parsed`, and also reads a dictionary or a list as Python prints it."""
    value = parsed(value)
    if not isinstance(value, str) or not value.startswith(("{'", "[{'", "['")) or len(value) > _LONGEST_REPR:
        return value
    try:
        with warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(value)))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return value


def is_cut_json(value: Any) -> bool:
    """Whether a string begins as a JSON object or list of them, and ends before that does."""
    if not isinstance(value, str) or not _OPENS_JSON.match(value):
        return False
    try:
        DECODER.raw_decode(value.lstrip())
    except json.JSONDecodeError as error:
        # The error is in the last value, or in a mark such as "..." that follows it.
        return error.msg.startswith("Unterminated") or len(value.strip()) - error.pos < _LONGEST_CUT_MARK
    except (ValueError, RecursionError):
        pass
    return False
