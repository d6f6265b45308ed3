"""How values and names are written: their words, numbers, dates and shapes."""

import math
import re
from functools import lru_cache

_TOKEN = re.compile(r"\w+(?:[.@-]\w+)*")
_NUMBER = re.compile(r"(?<![\w.-])\d{1,12}(?:,\d{3})*(?:\.\d+)?(?![\w-])")
_RUNS = re.compile(r"\d+|[A-Z][a-z]+|[A-Z]+|[a-z][a-z_]*|.", re.DOTALL)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH, _DAY = rf"({'|'.join(_MONTHS)})[a-z]*\.?", r"(\d\d?)(?:st|nd|rd|th)?"
_SPOKEN_DAY = re.compile(rf"\b(?:{_MONTH} {_DAY}|{_DAY} (?:of )?{_MONTH})\b", re.IGNORECASE)
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def days_in(text: str) -> list[str]:
    """Days such as "May 24th", each as the end of an ISO date: "-05-24"."""
    return [
        f"-{_MONTHS.index((month or late_month).lower()) + 1:02}-{int(day or early_day):02}"
        for month, day, early_day, late_month in _SPOKEN_DAY.findall(text)
    ]


def tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.lower())


def numbers_in(text: str) -> list[int | float]:
    return [tidy(float(match.replace(",", ""))) for match in _NUMBER.findall(text)]


def tidy(number: float) -> int | float:
    """Without the dust of float arithmetic, and whole where it can be."""
    rounded = round(number, 6)
    return int(rounded) if math.isfinite(rounded) and rounded == int(rounded) else rounded


def number_text(number: float) -> str:
    return str(tidy(number))


@lru_cache(maxsize=4096)
def shape_of(text: str) -> str:
    """A regular expression for strings that are written like this one."""
    if re.fullmatch(r"[^@\s]{1,64}@[^@\s]+", text):
        return r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+"
    if re.fullmatch(r"[A-Z0-9]{5,}", text) and not text.isdigit():
        return rf"(?=\d*[A-Z])[A-Z0-9]{{{len(text)}}}"
    return "".join(_shape_of_run(run) for run in _RUNS.findall(text))


def _shape_of_run(run: str) -> str:
    if run.isdecimal():
        return rf"\d{{{len(run)}}}" if len(run) > 4 else r"\d{1,4}"
    if not run.isascii() or not run[0].isalpha():
        return re.escape(run)
    return "[A-Z]++" if run.isupper() else "[A-Z][a-z]++" if run[0].isupper() else "[a-z][a-z_]*+"


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """The words of a tool's or a field's name, in the singular."""
    words = re.findall(r"[a-z]+\d*", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return tuple(word.removesuffix("s") if len(word) > 2 and not word.endswith("ss") else word for word in words)
