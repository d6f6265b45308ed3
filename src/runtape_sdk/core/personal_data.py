"""Finds card numbers, e-mail addresses, phone numbers and IBANs in text, which may also be JSON that holds text.

Each find comes with the value in one form however it was written, so that it always gets the same placeholder.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Find(NamedTuple):
    start: int
    end: int
    value: str


# Within JSON text the character before a value may be the end of an escape, such as the n of a line break.
_AFTER_ESCAPE = r"(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})"
_NUMBER_START = rf"(?:(?<![\w+])(?<!\d\.)(?<![0-9a-f]-)|{_AFTER_ESCAPE})"
_NUMBER_END = r"(?!\w|\.\d)"
_SPACE = "[ \u00a0\u202f]"

_CARD = re.compile(
    rf"(?=[2-6]\d{{3}}){_NUMBER_START}(?:\d{{13,19}}"
    rf"|\d{{4}}(?P<gap>{_SPACE}|[.-])(?:\d{{6}}(?P=gap)\d{{4,5}}|\d{{4}}(?P=gap)\d{{4}}(?P=gap)\d{{4}}(?:(?P=gap)\d{{3}})?))"
    rf"{_NUMBER_END}",
    re.ASCII,
)
# Visa; Mastercard and Mir; American Express; Diners Club; JCB; Discover, UnionPay and Maestro.
_ISSUED = re.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5\d|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}(?:\d\d)?|35\d{14,17}|6\d{15,18}"
)

_LETTER = r"(?:[A-Za-z0-9\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f]|\\u0(?:0[c-fC-F]|1[0-9a-fA-F])[0-9a-fA-F])"
_EMAIL = re.compile(
    rf"(?:(?<![A-Za-z0-9\\])|(?<=\\)(?![nrtu])|{_AFTER_ESCAPE}){_LETTER}(?:{_LETTER}|[_.%+-]|(?<=\b[OoDd])'){{0,63}}+"
    rf"@(?!\dx\.)(?:(?:{_LETTER}|-){{1,63}}+\.){{1,8}}[A-Za-z]{{2,24}}(?![A-Za-z0-9])"
)
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")

_GAP = rf"(?:{_SPACE}|[.-])"
# North America's forms, any country's after a plus, without and with groups, and those with a trunk prefix.
_PHONE = re.compile(
    rf"(?=[+(\d]){_NUMBER_START}(?:"
    rf"(?:\+?1{_GAP}?)?(?:\([2-9]\d\d\){_GAP}?\d{{3}}{_GAP}|[2-9]\d\d(?P<gap>[.-])\d{{3}}(?P=gap))\d{{4}}"
    rf"|\+[1-9]\d{{7,14}}"
    rf"|\+[1-9]\d{{0,2}}(?:{_GAP}?\(\d{{1,4}}\){_GAP}?|{_GAP})\d{{1,12}}(?:{_GAP}\d{{2,8}}(?![\w:])){{0,5}}"
    rf"|(?<!\d )(?:\(0[1-9]\d{{0,3}}\){_GAP}?|0[1-9]\d{{0,3}}(?:{_GAP}|/))\d{{2,8}}(?:{_GAP}\d{{2,8}}(?![\w:])){{0,3}}"
    rf")(?![\w:]|[.-]\d)",
    re.ASCII,
)
_DATE = re.compile(r"\d\d([.-])\d\d\1(?:19|20)\d\d(?!\d)")
_DECIMAL = re.compile(r"\+\d+\.\d+")

_IBAN = re.compile(
    rf"(?=[A-Z]{{2}}\d\d)(?:(?<![A-Z0-9_])|{_AFTER_ESCAPE})[A-Z]{{2}}\d\d"
    rf"(?:[A-Z0-9]{{11,30}}|(?:(?:{_SPACE}|-)[A-Z0-9]{{4}}){{2,7}}(?:(?:{_SPACE}|-)[A-Z0-9]{{1,3}})?)(?![A-Z0-9])",
    re.ASCII | re.IGNORECASE,
)
_IBAN_SPELLING = re.compile(r"[^a-z]+|[a-z]{2}\d\d\W?(?:[a-z]{4})?[\d\W]+")
_GROUP = re.compile("[A-Za-z0-9]+")
_SHORTEST_IBAN = 15


def _cards(text: str) -> Iterator[Find]:
    return _checked(_CARD, text, lambda digits: bool(_ISSUED.fullmatch(digits)) and _passes_luhn(digits))


def _ibans(text: str) -> Iterator[Find]:
    # One hash or random id in a few thousand begins like an IBAN and passes its check.
    return (find for find in _checked(_IBAN, text, _is_iban) if _IBAN_SPELLING.fullmatch(text, find.start, find.end))


def _checked(pattern: re.Pattern[str], text: str, is_valid: Callable[[str], bool]) -> Iterator[Find]:
    """The matches whose check digits hold. A last group may be something else, such as a card's code or a currency."""
    position = 0
    while match := pattern.search(text, position):
        groups = list(_GROUP.finditer(text, *match.span()))
        position = groups[0].end()
        for count in range(len(groups), 0, -1):
            if is_valid(value := "".join(group[0] for group in groups[:count]).upper()):
                position = groups[count - 1].end()
                yield Find(match.start(), position, value)
                break


def _passes_luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits))) % 10 == 0


def _is_iban(value: str) -> bool:
    return len(value) >= _SHORTEST_IBAN and int("".join(str(int(each, 36)) for each in value[4:] + value[:4])) % 97 == 1


def _emails(text: str) -> Iterator[Find]:
    for match in _EMAIL.finditer(text) if "@" in text else ():
        yield Find(*match.span(), _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), match[0]).lower())


def _phones(text: str) -> Iterator[Find]:
    for match in _PHONE.finditer(text):
        digits = re.sub(r"\(0\)|\D", "", match[0])
        is_national = match[0].lstrip("(").startswith("0")
        if len(digits) >= (9 if is_national else 8) and not (_DATE.match(match[0]) or _DECIMAL.fullmatch(match[0])):
            lacks_code = not is_national and not match[0].startswith("+") and len(digits) == 10
            yield Find(*match.span(), "1" + digits if lacks_code else digits)


FINDERS: dict[str, Callable[[str], Iterator[Find]]] = {
    "email": _emails,
    "iban": _ibans,
    "card": _cards,
    "phone": _phones,
}
"""In the order in which they apply: an address or an IBAN may hold digits that look like one of the others."""
