"""Where sentences end."""

import re

_END = re.compile(
    r"""(?<![.!?…])[.!?…]++["'”’»)\]*_`]*+(?=\s|\\n)"""  # a stop, any closing marks, then a space
    r"""|[。！？؟।]++[」』”’）】"]*+"""  # stops that need no space after them
    r"""|(?:\\n)++"""  # line breaks, as Python's repr writes them
)
_WORD_BEFORE = re.compile(r"[\w.]*$")
_WORD_AFTER = re.compile(r"""\s*["'“‘(\[*_`]*(\w*)""")
_NEVER_ENDS = re.compile(r"mrs?|ms|dr|prof|st|mt|sr|e\.g|i\.e|cf|vs|viz|approx|incl|excl|attn|z\.b|bzw")
_BEFORE_NUMBERS = re.compile(
    r"nos?|nr|figs?|sec|art|ch|vol|pp?|ext|apt|ref|tel|ca|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec"
)
_MAY_END = re.compile(r"etc|inc|ltd|co|corp|jr|al|dept|est|min|max|ave|rd|[ap]\.m")
_INITIALS = re.compile(r"[A-Z]|(?:[A-Za-z]{1,2}\.)+[A-Za-z]")
_OPENERS = re.compile(r"The|This|That|These|Then|There|It|If|In|We|You|They|He|She|Do|Please|Always|Never|An?|I")
_LONGEST_ABBREVIATION = 12


def sentence_spans(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """The sentences of `text[start:end]`, without the space between them."""
    spans = []
    for stop in _END.finditer(text, start, end):
        if _ends_sentence(text, stop, start, end):
            spans.append(trim(text, start, stop.end()))
            start = stop.end()
    spans.append(trim(text, start, end))
    return [(first, last) for first, last in spans if first < last]


def trim(text: str, start: int, end: int) -> tuple[int, int]:
    span = text[start:end]
    first = start + len(span) - len(span.lstrip())
    return first, max(first, start + len(span.rstrip()))


def _ends_sentence(text: str, stop: re.Match[str], start: int, end: int) -> bool:
    mark = stop[0]
    if mark[0] not in ".!?…":
        return True
    if text.startswith("\\n", stop.end()):
        return False  # the line break that follows ends it
    after = _WORD_AFTER.match(text, stop.end(), end)
    following = after[1] if after else ""
    if mark not in (".", "!", "?"):
        return not following[:1].islower()  # an ellipsis or a quotation, in the middle of a sentence
    before = _WORD_BEFORE.search(text, max(start, stop.start() - _LONGEST_ABBREVIATION), stop.start())
    word = before[0] if before and mark == "." else ""
    if _NEVER_ENDS.fullmatch(word.lower()):
        return False
    if _BEFORE_NUMBERS.fullmatch(word.lower()):
        return not following[:1].isdigit()
    if _MAY_END.fullmatch(word.lower()):
        return following[:1].isupper()
    if _INITIALS.fullmatch(word):
        return bool(_OPENERS.fullmatch(following))
    is_list_number = word.isdigit() and len(word) <= 2 and stop.start() - start <= len(word) + 1
    return not is_list_number
