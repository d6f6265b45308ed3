"""Names the formats that are known and not read, and says what to do instead."""

from collections.abc import Callable
from typing import NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.store.documents import Document, lines_of
from runtape_sdk.store.importers.transcripts.unread import UNREAD

_FIRST_OBJECTS = 50
_AS_MESSAGES = 'Convert it to a list of OpenAI chat messages, such as [{"role": "user", "content": "..."}]'


class _Unsupported(NamedTuple):
    name: str
    """What the file looks like, with its article."""
    fits: Callable[[Json], object]
    """Whether one of the file's first objects shows it."""
    advice: str


def _has(*keys: str) -> Callable[[Json], bool]:
    return lambda value: all(key in value for key in keys)


_FORMATS = (
    *map(_Unsupported._make, UNREAD),
    _Unsupported("a ChatGPT data export", _has("mapping", "current_node"), _AS_MESSAGES),
)


def refusal(documents: list[Document]) -> str | None:
    """What the file looks like and what to do, if it is in a known format that is not read."""
    first = [value for _, value in lines_of(documents)[:_FIRST_OBJECTS] if isinstance(value, dict)]
    found = next((each for each in _FORMATS if any(map(each.fits, first))), None)
    return found and f"looks like {found.name}, which is not read. {found.advice}."
