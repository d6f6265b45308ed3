"""Where sentences end.

The rules for English always apply. Those for German, French, Spanish and Russian apply where the words around a stop
are of those languages, since "gem" or "env" ends an English sentence. A request mixes languages, and names none.

A rare abbreviation ends a sentence early. The libraries pysbd, syntok, sentence-splitter and sentencex each miss common
ones, all but syntok must be told the language, and all but sentencex are too slow for a long context.
"""

import re

_END = re.compile(
    r"""(?<![.!?…])[.!?…]++["'”’“‘»«)\]*_`]*+(?:[ \xa0\u202f]»)?(?=\s|\\n)"""  # a stop, any closing marks, then a space
    r"""|[。！？؟।]++[」』”’）】"]*+"""  # stops that need no space after them
    r"""|(?:\\n)++"""  # line breaks, as Python's repr writes them
)
_WORD_BEFORE = re.compile(r"[\w.]*$")
_WORD_AFTER = re.compile(r"""\s*(?:— (?=[а-я])|«\s)?["'“‘„«»¿¡(\[*_`]*(\w*)""")
_NEVER_ENDS = re.compile(r"mrs?|ms|dr|prof|st|mt|sr|e\.g|i\.e|cf|vs|viz|approx|incl|excl|attn|z\.b|bzw")
_BEFORE_NUMBERS = re.compile(
    r"nos?|nr|figs?|sec|art|ch|vol|pp?|ext|apt|ref|tel|ca|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec"
)
_MAY_END = re.compile(r"etc|inc|ltd|co|corp|jr|al|dept|est|min|max|ave|rd|[ap]\.m")
_INITIALS = re.compile(r"[A-Z]|(?:[A-Za-z]{1,2}\.)+[A-Za-z]")
_OPENERS = re.compile(r"The|This|That|These|Then|There|It|If|In|We|You|They|He|She|Do|Please|Always|Never|An?|I")
_LONGEST_ABBREVIATION = 12


def _any_of(*languages: str) -> frozenset[str]:
    return frozenset(" ".join(languages).split())


_ENGLISH = _any_of("the and of to is are was it for with that this you not be on at from or have has i we by if")
_COMMON_ABROAD = _any_of(
    "der die das den dem des ein eine einen einem und ist sind nicht mit von für auf im zum vom zu wir sie ich es er "
    "bitte bei nach wird wurde hat haben oder auch aus bis ab dann diese dieser",
    "le la les un une du de et est sont pas pour dans avec sur au aux il elle nous vous je ce cette qui que en par",
    "el los las una del y por para con su se lo al desde está este esta pero como",
    "он она оно они мы вы это в на но если",
)
_LEADS_ON = _any_of(
    "abs abt allg bspw bzgl bzw ca dipl dr evtl exkl fa fr frl geb gem ggf ggfs hr hrn ing inkl insb lt max min mind "
    "nr od prof sog st vgl zzgl",
    "av bd boul cf chap env ex me mgr mlle mm mme mmes pr resp ste",
    "aprox atte avda dña dra ee ej gral lic máx mín pza sra sras sres srta sto vda",
    "акад гл гр им напр обл ок пер пл пос проф просп рис см ср ст стр табл тел тов ул кв корп",
)
"""Abbreviations that stand before what they are about."""
_MAY_CLOSE = _any_of(
    "anm aufl bd ff jh kap mio mrd mwst pkt std stk tsd ust usw ziff jan feb apr aug sep sept okt nov dez",
    "apr art avr cie déc éd févr janv juil oct réf tél vol",
    "abr admón ago cap cía dcha depto dic dpto ene izq núm pág págs ud uds uu vd vds",
    "вв гг долл др коп мин млн млрд пр руб сек тыс чел шт экз янв фев февр апр авг сент окт нояб дек",
)
_BEFORE_ORDINAL = re.compile(
    r"\b(?:[aiv]o?m|zu[mr]|beim|de[mnrs]|das|die|jede[mnrs]?|[ms]?eine[mnrs]?|ihre[mnrs]?) $", re.I
)
_GERMAN_MONTH = re.compile(r"Jan(uar)?|Feb(ruar)?|März|April|Mai|Ju[nl]i|Aug(ust)?|(Sept|Nov|Dez)(ember)?|Okt(ober)?")
_RUSSIAN_CLOSE = re.compile(r"(?:\bт\. ?[дп]|[\dIVX] ?[гврч])$")  # "and so on", and a unit after its number
_LETTERS = re.compile(r"[^\W\d_]+")
_NOT_ENGLISH = re.compile(r"[à-öø-ÿßœа-яё]")
_NEARBY = 100


def sentence_spans(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """The sentences of `text[start:end]`, without the space between them."""
    spans, whole = [], (start, end)
    for stop in _END.finditer(text, start, end):
        if _ends_sentence(text, stop, start, whole):
            spans.append(trim(text, start, stop.end()))
            start = stop.end()
    spans.append(trim(text, start, end))
    return [(first, last) for first, last in spans if first < last]


def trim(text: str, start: int, end: int) -> tuple[int, int]:
    span = text[start:end]
    first = start + len(span) - len(span.lstrip())
    return first, max(first, start + len(span.rstrip()))


def _ends_sentence(text: str, stop: re.Match[str], start: int, whole: tuple[int, int]) -> bool:
    mark, end = stop[0], whole[1]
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
    lead = text[max(start, stop.start() - 2 * _LONGEST_ABBREVIATION) : stop.start()]
    abroad = _ends_abroad(lead, word, following) if word else None
    if abroad is not None and _is_abroad(text[max(whole[0], stop.start() - _NEARBY) : min(end, stop.end() + _NEARBY)]):
        return abroad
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


def _ends_abroad(lead: str, word: str, following: str) -> bool | None:
    """Whether a full stop after `word`, with which `lead` ends, would end a sentence in the other languages."""
    lower, is_capital = word.lower(), following[:1].isupper()
    opens = is_capital and len(following) > 1 and following.lower() in _COMMON_ABROAD
    if word.isdigit():
        is_ordinal = _GERMAN_MONTH.fullmatch(following) or _BEFORE_ORDINAL.search(lead.removesuffix(word))
        return opens if len(word) <= 3 and (is_ordinal or following in ("und", "bis", "oder")) else None
    if lower in _LEADS_ON:
        return opens and lower in ("min", "max")
    if lower in _MAY_CLOSE or lower.endswith("str") or _RUSSIAN_CLOSE.search(lead):
        return is_capital and following.lower() not in ("euro", "eur", "dollar")
    if all(len(letter) == 1 and letter.isalpha() for letter in word.split(".")):  # an initial, or as in "z. B."
        return opens or (is_capital and lower in ("h", "m", "y") and word.islower())
    return None


def _is_abroad(text: str) -> bool:
    found = _LETTERS.findall(text.lower())
    abroad = sum(word in _COMMON_ABROAD or bool(_NOT_ENGLISH.search(word)) for word in found)
    return abroad > 2 * sum(word in _ENGLISH for word in found) + 1
