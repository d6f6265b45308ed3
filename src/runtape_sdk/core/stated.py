"""Reads the values that a text states, so that a claim can be known again in other words.

Numbers, dates, times and ids are read in any script. Number words, months and units are read in English only.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_SMALL.split())} | {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_MONTHS = "January February March April May June July August September October November December"
_MONTH_NUMBERS = {name[:3].lower(): number for number, name in enumerate(_MONTHS.split(), 1)}
_UNITS = {
    **{unit: f"{unit}s?" for unit in ("second", "minute", "hour", "day", "week", "month", "year")},
    "%": "%|per ?cent",
    "$": r"\$|USD|dollars?",
    "€": "€|EUR|euros?",
    "£": "£|GBP|pounds?",
}

# Not \b, since a script without spaces puts its letters right beside a number.
_START, _END = "(?<![A-Za-z0-9])", "(?![A-Za-z0-9])"
_UNIT = "|".join(_UNITS.values())
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS.split()) + "|Sept"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_SPELLED = rf"(?:{_TENS.replace(' ', '|')})(?:[- ](?:{'|'.join(_SMALL.split()[1:10])}))?|{_SMALL.replace(' ', '|')}"
_AMOUNT = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d{1,3}(?:\.\d{3})+,\d\d?|\d+(?:\.\d+|,\d\d?(?![\d,]))?"
_VALUE = re.compile(
    r"(?m:^[ \t]*\d\d?[.)] )"  # the mark of a list's item, which is no value
    r"|(?P<address>https?://[^\s<>\"')\]]*[\w/]|(?<![\w.+-])[\w.+-]++@[\w-]+(?:\.[\w-]+)+)"
    rf"|(?:{_START}|(?<=\dT))(?:"
    rf"(?P<iso>\d{{4}}-\d\d-\d\d)(?:T|{_END})"
    rf"|(?P<digits>\d\d?(?P<mark>[./-])\d\d?(?P=mark)\d{{4}}){_END}"
    rf"|(?P<written>(?:{_DAY} (?:of )?(?:{_MONTH})|(?:{_MONTH})\.? {_DAY})(?:,? \d{{4}})?|(?:{_MONTH}) \d{{4}}){_END}"
    rf"|(?P<time>\d\d?(?::\d\d)? ?(?i:[ap]\.?m)|\d\d?:\d\d)(?::\d\d(?:\.\d+)?Z?)?{_END}"
    rf"|(?P<number>(?:(?P<sign>[$€£]|USD|EUR|GBP) ?)?"
    rf"(?:(?P<amount>(?>{_AMOUNT}))(?![A-Za-z]+\d|[-_]\d{{4}}|\.\d|_)|(?P<spelled>(?i:{_SPELLED})){_END})"
    rf"(?:\)?[- ]?(?i:business |working |calendar |full )?(?P<unit>(?i:{_UNIT}))(?![A-Za-z]))?)"
    r"|(?<![-_])(?P<id>(?=[A-Za-z_-]*+\d)[A-Za-z0-9]+(?:[-_][A-Za-z0-9]+|\.\d+)*)"
    r")"
)
_WORD = re.compile(r"[^\W\d_]+(?:[-&][^\W\d_]+)*")
_SENTENCE_START = re.compile(r"(?:^|[.!?:\n])[\W_]*$")
_LONGEST_NAME = 4  # words


class Stated(NamedTuple):
    """One value, as a text has it."""

    kind: Literal["number", "date", "time", "id", "name"]
    text: str
    readings: frozenset[object]
    """What it may mean. 03/04/2026 has two."""
    detail: object = None
    """A number's unit or a date's year, which a text may leave out."""

    @property
    def identity(self) -> object:
        """Equal for one value in different forms."""
        return self.kind, self.readings, self.detail

    def is_same(self, other: "Stated") -> bool:
        agree = None in (self.detail, other.detail) or self.detail == other.detail
        return self.kind == other.kind and agree and not self.readings.isdisjoint(other.readings)


def values_in(text: str) -> list[Stated]:
    """Gives the numbers, dates, times and ids of a text, each once."""
    found = (value for match in _VALUE.finditer(text) if (value := _read(match)))
    return list({value.identity: value for value in found}.values())


def values_of_quote(quote: str) -> list[Stated]:
    """Gives a quote's values and then its names."""
    names = dict.fromkeys(_names(_VALUE.sub("0", quote)))
    return [*values_in(quote), *(Stated("name", name, frozenset()) for name in names)]


def stated_by(text: str, wanted: list[Stated]) -> list[bool]:
    """Says of each value whether the text has it, in any form."""
    found = values_in(text)

    def has(value: Stated) -> bool:
        if value.kind == "name":
            return re.search(f"{_START}{re.escape(value.text)}{_END}", text, re.IGNORECASE) is not None
        # An order's number may come with or without its letters, and is then read as an id or as a number.
        is_within = value.kind == "number" and value.text.isdecimal() and len(value.text) > 3
        return any(value.is_same(other) or (is_within and value.text in other.text.split("-")[1:]) for other in found)

    return list(map(has, wanted))


def _names(quote: str) -> Iterator[str]:
    """A capital at the start of a sentence says nothing, unless the quote is no more than a name."""
    words = [word for word in _WORD.finditer(quote) if len(word[0]) > 1]
    is_all_name = len(words) <= _LONGEST_NAME and all(word[0][0].isupper() for word in words) and "0" not in quote
    for word in words:
        starts = _SENTENCE_START.search(quote, 0, word.start())
        if is_all_name or (word[0][0].isupper() and not starts) or any(map(str.isupper, word[0][1:])):
            yield word[0]


def _read(match: re.Match[str]) -> Stated | None:
    if text := match["address"] or match["id"]:
        return Stated("id", text, frozenset({re.sub(r"[-_]|/$", "", text).casefold()}))
    if text := match["number"]:
        return _number(text, match["amount"], match["spelled"], match["sign"] or match["unit"])
    if text := match["time"]:
        hour, minute, *_ = (*map(int, re.findall(r"\d+", text)), 0)
        if half := re.search("[ap]", text.lower()):
            hour = hour % 12 + 12 * (half[0] == "p")
        return Stated("time", text, frozenset({(hour, minute)}))
    return _date(text, match) if (text := match["iso"] or match["digits"] or match["written"]) else None


def _number(text: str, amount: str | None, spelled: str | None, unit: str | None) -> Stated | None:
    unit = unit and next((name for name, forms in _UNITS.items() if re.fullmatch(forms, unit, re.IGNORECASE)), None)
    if amount:
        has_decimal_comma = re.search(r",\d\d?$", amount)
        value = Decimal(amount.replace(".", "").replace(",", ".") if has_decimal_comma else amount.replace(",", ""))
    else:
        value = Decimal(sum(_WORDS.get(word, 0) for word in re.split("[- ]", str(spelled).casefold())))
    is_pronoun = not amount and not unit and value == 1  # as in "one of them"
    return None if is_pronoun else Stated("number", text, frozenset({value}), unit)


def _date(text: str, match: re.Match[str]) -> Stated:
    numbers = re.findall(r"\d+", text)
    year, small = next((int(n) for n in numbers if len(n) == 4), None), [int(n) for n in numbers if len(n) < 4]
    if month := re.search("[A-Z][a-z]{2}", text):
        return Stated("date", text, frozenset({(_MONTH_NUMBERS[month[0].lower()], *small)}), year)
    return Stated("date", text, frozenset({tuple(small), tuple(small[::-1] if match["digits"] else small)}), year)
