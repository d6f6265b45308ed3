"""Finds what a model charges: in RUNTAPE_PRICES, or in the table that the genai-prices package maintains."""

import difflib
import ipaddress
import logging
import math
import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from runtape_sdk.core.errors import BadOption

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

PRICES = "RUNTAPE_PRICES"
_LOG = logging.getLogger("runtape_sdk")
_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
_OPEN_WEIGHTS = re.compile(r"llama|qwen|qwq|gemma|gpt-oss|deepseek-[rv]\d|mixtral|\bphi-?\d|\db\b|\.gguf$", re.I)
_HOSTED_ONLY = re.compile(r"\b(claude|gemini|grok|chatgpt|gpt-\d|o\d\b)", re.I)
_VERSION = re.compile(r"\d+(?:[.-]\d{1,2}\b)*")
_NEARLY = 0.8
"""How alike two names are, as difflib measures it, if one may be a misspelling of the other."""

_answered: dict[tuple[str, str], str] = {}
"""By address and name asked for, the model that last answered."""


@dataclass(frozen=True)
class Listing:
    """A model's entry in the table, or one made for it."""

    model: "ModelInfo"
    provider: "Provider"
    is_local: bool = False
    """It runs on the user's own machine, and costs nothing."""


def note_answer(model: str, url: str | None, answered: str) -> None:
    """Remembers which model answers to a name, such as a deployment's or a gateway's alias."""
    _answered[(url or "").rstrip("/"), model] = answered or model


def listing_of(provider: str, model: str, url: str | None) -> Listing | None:
    """Finds the price of the model that answers to this name at this address. None if it is not known."""
    answered = _answered.get(((url or "").rstrip("/"), model), model)
    return _listing(provider, model, answered, url, os.environ.get(PRICES, ""))


def is_unheard_deployment(model: str, url: str | None) -> bool:
    """Whether the name may be one that its owner chose on Azure, so that only a reply can say which model it is."""
    url = (url or "").rstrip("/")
    return (url, model) not in _answered and ("/deployments/" in url or _host(url).endswith(".azure.com"))


def price_advice(model: str) -> str:
    return f'To give its price, set {PRICES}="{model}=INPUT/OUTPUT", in US dollars for a million tokens.'


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _host(url: str | None) -> str:
    with suppress(ValueError):
        return urlsplit(url or "").hostname or ""
    return ""


@lru_cache(maxsize=256)
def _listing(provider: str, asked: str, answered: str, url: str | None, setting: str) -> Listing | None:
    given = _given_prices(setting)
    if (price := given.get(asked.lower()) or given.get(answered.lower())) is not None:
        if not isinstance(price, str):
            return _made(asked, price)
        if found := _listed(provider, price, url):
            return found
        raise BadOption(f"{PRICES} prices {asked} as {price!r}, which is no listed model. {price_advice(asked)}")
    found = _usual_price(provider, asked, answered, url)
    if meant := _entry_meant_for((asked, answered), found, given, provider, url):
        message = "runtape-sdk: %s has no entry for %s, so the one for %s is not used for it. Is that misspelt?"
        _LOG.warning(message, PRICES, asked, meant)
    return found


def _entry_meant_for(
    names: Collection[str], found: Listing | None, entries: Collection[str], provider: str, url: str | None
) -> str | None:
    """An entry that is nearly one of a model's names, or a part of one, and is not the name of another model."""
    for name in map(str.lower, names):
        for entry in (*difflib.get_close_matches(name, entries, cutoff=_NEARLY), *(e for e in entries if e in name)):
            listed = _listed(provider, entry, url)
            if listed is None or (found and listed.model.id == found.model.id):
                return entry
    return None


def _usual_price(provider: str, asked: str, answered: str, url: str | None) -> Listing | None:
    on_this_machine = is_loopback(_host(url))
    if provider == "ollama" and not _HOSTED_ONLY.search(asked):
        # It is the user's own server, wherever it is. Ollama's cloud has no list of prices.
        is_cloud = _host(url) == "ollama.com" or asked.endswith((":cloud", "-cloud"))
        return None if is_cloud else _made(asked, (0, 0), is_local=True)
    for name in dict.fromkeys((answered, asked)):
        if on_this_machine and _OPEN_WEIGHTS.search(name):
            return _made(asked, (0, 0), is_local=True)
        # A gateway is not in the table, and is taken to charge the list price, on this machine too.
        if found := _listed(provider, name, url) or _listed(provider, name.rpartition("/")[2], url):
            return found
        if found := _earlier_version(provider, name.rpartition("/")[2]):
            message = "runtape-sdk: %s is not in the price list, so it is priced as %s. %s"
            _LOG.warning(message, name, found.model.id, price_advice(name))
            return found
    if on_this_machine and not _HOSTED_ONLY.search(f"{asked} {answered}"):
        return _made(asked, (0, 0), is_local=True)
    return None


def _given_prices(setting: str) -> dict[str, tuple[float, ...] | str]:
    """Reads RUNTAPE_PRICES. Each name, in lower case, has its rates or the listed model that it stands for."""
    prices: dict[str, tuple[float, ...] | str] = {}
    # An env file, or `set` on Windows, leaves its quotes in the value.
    for entry in filter(None, (each.strip("\"' \t\r") for each in re.split("[,;\n]", setting))):
        name, _, value = map(str.strip, entry.lower().partition("="))
        rates: tuple[float, ...] = ()
        with suppress(ValueError):
            rates = tuple(map(float, value.split("/")))
        if name in prices:
            raise BadOption(f"{PRICES} has more than one entry for {name}. Keep one of them.")
        if name and not rates and re.fullmatch(r"[a-z][^=\s]*", value):
            prices[name] = value
        elif name and 2 <= len(rates) <= len(_RATES) and all(0 <= rate < math.inf for rate in rates):
            prices[name] = rates
        else:
            raise BadOption(
                f"{PRICES} has the entry {entry!r}. Write NAME=INPUT/OUTPUT in US dollars for a million tokens, as in "
                "my-model=2.5/10, or NAME=MODEL, with commas between entries."
            )
    return prices


def _made(name: str, rates: tuple[float, ...], *, is_local: bool = False) -> Listing:
    from genai_prices import types

    prices = types.ModelPrice(**{unit: Decimal(str(rate)) for unit, rate in zip(_RATES, rates, strict=False)})
    model = types.ModelInfo(id=name, match=types.ClauseEquals(name), prices=prices)
    return Listing(model, types.Provider(id="own", name="own", api_pattern=""), is_local)


def _listed(provider: str, model: str, url: str | None) -> Listing | None:
    import genai_prices

    lookups: list[dict[str, str]] = [{"provider_api_url": url}] if url else []
    for lookup in (*lookups, {"provider_id": provider}, {}):
        with suppress(LookupError):
            found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), model, **lookup)  # type: ignore[call-overload]
            return Listing(found.model, found.provider)
    return None


def _earlier_version(provider: str, model: str) -> Listing | None:
    """For a model newer than the table: the latest whose name differs only in a lower minor version."""
    version = _VERSION.search(model) if _HOSTED_ONLY.match(model) else None
    if version is None or not (parts := re.fullmatch(r"(\d+)([.-])(\d+)", version[0])):
        return None
    major, mark, minor = parts.groups()
    for earlier in (*(f"{major}{mark}{number}" for number in reversed(range(int(minor)))), major):
        if found := _listed(provider, model[: version.start()] + earlier + model[version.end() :], None):
            return found
    return None
