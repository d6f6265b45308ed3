"""Compares two descriptions of the public surface, as `surface.py` writes them."""

import re

_SIGNATURE = re.compile(r"([^(]*)\((.*)\)([^)]*)")
# Classes that were promised without a public name, and have gained one.
_NAMED_SINCE = {"Step.endpoint": "Endpoint", "Step.usage": "Usage"}


def broken_promises(promised, found):
    """The promised lines that are gone or changed. One may gain an optional argument, or a word to choose from."""
    now = list(_lines(found))
    return [
        " > ".join([*place, line])
        for place, line in _under_todays_names(promised, now)
        if not any(other == place and _holds(line, today) for other, today in now)
    ]


def _under_todays_names(promised, now):
    """The members of a class that has gained a name are looked for under that name."""
    places = {line: (*place, line) for place, line in now}
    for place, line in _lines(promised):
        if place and place[-1] in _NAMED_SINCE:
            yield places[f"class {_NAMED_SINCE[place[-1]]}"], line
        elif line not in _NAMED_SINCE:
            name, arrow, held = line.partition(" -> ")
            yield place, name + arrow + _NAMED_SINCE.get(held, held)


def _lines(text):
    """Each line, with the names of those that it is indented under."""
    above = []
    for line in text.splitlines():
        if line.strip() and not line.startswith("#"):
            del above[(len(line) - len(line.lstrip())) // 2 :]
            yield tuple(above), line.strip()
            above.append(line.strip().partition("(")[0])


def _holds(old, new):
    if new in (old, old.removesuffix(" required")):  # every command that worked gives the argument
        return True
    if (was := _SIGNATURE.fullmatch(old)) and (now := _SIGNATURE.fullmatch(new)):
        (placed, named), (placed_now, named_now) = _parameters(was[2]), _parameters(now[2])
        added = {*placed_now[len(placed) :], *named_now} - set(named)
        # An argument that was required may gain a default, since every call that worked gives it.
        same_places = [is_now in (then, f"{then}=None") for then, is_now in zip(placed, placed_now, strict=False)]
        kept = same_places == [True] * len(placed) and set(named) <= set(named_now)
        return was.group(1, 3) == now.group(1, 3) and kept and all("=" in each for each in added)
    (name, _, words), (name_now, _, words_now) = old.partition(" -> "), new.partition(" -> ")
    return name == name_now and set(words.split(" | ")) - {""} <= set(words_now.split(" | "))


def _parameters(text):
    """Those that may be given by position, and those that may not."""
    placed, _, named = text.partition("*, ")
    return [*filter(None, placed.split(", "))], [*filter(None, named.split(", "))]
