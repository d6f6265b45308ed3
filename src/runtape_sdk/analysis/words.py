"""Plain text comparisons: which words a text holds, and which pieces hold a call's values."""

import re
from collections.abc import Iterable, Sequence

from runtape_sdk.core.data import scalars
from runtape_sdk.core.matching import CallPattern

_COMMON = frozenset(
    """the and for you your are was were has have had not but can could would should will shall this that these those
    with from into what which who where when how please its our their there here about any all need know tell""".split()  # noqa: SIM905
)
_STEM = 6
WIDE_RUN = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]+")


def words(text: str) -> set[str]:
    """Content words, cut short so that "forwards" and "forwarded" meet."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return {word[:_STEM].removesuffix("s") for word in re.findall(r"[^\W_]{3,}", spaced) if word not in _COMMON}


def terms(text: str) -> set[str]:
    """Content words, numbers, and pairs of characters for scripts that put no space between words."""
    pairs = {run[i : i + 2] for run in WIDE_RUN.findall(text) for i in range(len(run) - 1)}
    return words(WIDE_RUN.sub(" ", text)) | pairs | set(re.findall(r"\b\d\d?\b", text))


def argument_values(patterns: Iterable[CallPattern]) -> list[re.Pattern[str]]:
    """A pattern for each value that matters in the calls. It matches whole values only: 40 is not in 400."""
    values = (value for pattern in patterns for value in scalars(pattern.arguments))
    texts = (f"{v:.15g}" if isinstance(v, float) else str(v).strip() for v in values if not isinstance(v, bool | None))
    return [
        re.compile(rf"(?<![A-Za-z0-9]){re.escape(text)}{_tail(text)}", re.I) for text in dict.fromkeys(texts) if text
    ]


def _tail(value: str) -> str:
    return r"0*(?![0-9])" if re.fullmatch(r"\d+\.\d+", value) else r"(?![A-Za-z0-9])"


def holders(value: re.Pattern[str], texts: Sequence[str]) -> tuple[int, ...]:
    return tuple(i for i, text in enumerate(texts) if value.search(text))
