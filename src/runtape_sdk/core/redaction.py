"""Replaces secrets by stable placeholders: under one key, the same secret always gets the same one.

A placeholder ends in three digits that name the key, and five of the secret's HMAC under it. A placeholder from another
store, or one with a plain hash, cannot be matched to its secret, so a replay takes any secret in that place for the
recorded one.

The rules are our own, because those of detect-secrets 1.5.0 miss the keys of Anthropic, Google and Hugging Face and
unquoted values in YAML, environment and URL text, and are too slow to run on every step.
"""

import hmac
import logging
import os
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from runtape_sdk.core.data import compact
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.named_secrets import HINTS, is_secret_field, named_secrets
from runtape_sdk.core.personal_data import FINDERS
from runtape_sdk.core.switches import WORDS, switch

Rule = Callable[[str], str]

PLACEHOLDER = re.compile(r"\[REDACTED:[a-z-]+:[0-9a-f]{8}\]")
KEY_BYTES = 32
_TAG = 3  # of a placeholder's eight digits, the first ones name the key, and the others the secret

_BASE64, _BREAK = "[A-Za-z0-9+/=]", r"(?:\s|\\+[nr])++"
# Source code names the heading too, so key material must follow. A key that was cut short has no closing line.
_PRIVATE_KEY = (
    rf"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?=.{{0,200}}?{_BASE64}{{40}}|{_BREAK}{_BASE64}{{12}})"
    rf"(?:(?:(?!-----).)*+-----END [A-Z ]*-----"
    rf"|(?:.{{0,200}}?{_BASE64}{{40,}}+(?:.{{0,24}}?{_BASE64}{{40,}}+)*+)?(?:{_BREAK}{_BASE64}+)?)"
)

# Each shape comes with lower-case text that every match holds. Looking for that is far cheaper than the pattern.
_SHAPES = [
    (kind, hints, re.compile(pattern))
    for kind, hints, pattern in [
        ("private-key", ("private key",), _PRIVATE_KEY),
        ("api-key", ("sk-",), r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))sk-(?=[\w-]{0,200}[A-Z0-9]|\w{20})[\w-]{20,}"),
        ("aws-key", ("akia", "asia"), r"(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Z0-9])"),
        ("github-token", ("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"gh[pousr]_[A-Za-z0-9]{30,}"),
        ("github-token", ("github_pat_",), r"github_pat_\w{22,}"),
        ("gitlab-token", ("glpat-",), r"glpat-[\w-]{20,}"),
        ("slack-token", ("xox",), r"xox[abeprs]-[A-Za-z0-9-]{10,}"),
        ("google-key", ("aiza",), r"AIza[\w-]{35}"),
        ("stripe-key", ("k_live_", "k_test_"), r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}"),
        ("hugging-face-token", ("hf_",), r"hf_[A-Za-z0-9]{30,}"),
        ("jwt", ("eyj",), r"(?<![A-Z0-9_-])eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}"),
        ("token", ("bearer ",), r"(?i)bearer +(?P<secret>[\w.~+/-]{20,}=*)"),
        ("password", ("://",), r"://[^\s:/@\"\[]*:(?P<secret>[^\s/@\"\\\[]+)@"),
        (
            "token",
            ("authorization",),
            r"(?i)authorization[\\\"'\] ]*[:=,][\\\"' ]*(?:basic|token|api-?key) +(?P<secret>[\w.~+/-]{8,}=*)"
            r"(?=[\\\"'\r\n]|\Z)",
        ),
    ]
]
_ALL_HINTS = (*HINTS, *(hint for _, hints, _ in _SHAPES for hint in hints))
_JSON_NUMBER_AT = re.compile(r'(\\*"):\s?\Z')
_SMALLEST_CARD = 10**12
_MAX_CREDENTIALS = 256
_MIN_CREDENTIAL_LENGTH = 12  # shorter keys are dummies such as "ollama", and would blank out ordinary words

_rules: list[Rule] = []
_credentials: dict[str, None] = {}
_OWN_KEY = os.urandom(KEY_BYTES)
_key_sources: list[Callable[[], bytes | None]] = []


def take_key_from(source: Callable[[], bytes | None]) -> None:
    """Say where the placeholders' key is kept. While that gives none, this process uses a key of its own."""
    _key_sources[:] = [source]


def _key() -> bytes:
    if shared := os.environ.get("RUNTAPE_REDACTION_KEY"):
        return os.fsencode(shared)
    return next(filter(None, (source() for source in _key_sources)), _OWN_KEY)


def _tag(key: bytes) -> str:
    return hmac.digest(key, b"", "sha256").hex()[:_TAG]


def keyed_digest(secret: str) -> str:
    """A secret's hash. Without the key, which no run file holds, it cannot be tested against guesses."""
    return hmac.digest(_key(), secret.encode(errors="replace"), "sha256").hex()


def placeholder(kind: str, secret: str) -> str:
    return f"[REDACTED:{kind}:{_tag(_key())}{keyed_digest(secret)[: 8 - _TAG]}]"


def _is_foreign(found: str) -> bool:
    return not found.rpartition(":")[2].startswith(_tag(_key()))


def has_foreign_placeholder(text: str) -> bool:
    """Whether it holds one that this process would not make: from another store, or from the first release."""
    return any(map(_is_foreign, PLACEHOLDER.findall(text)))


def same_but_for_key(one: str, other: str) -> bool:
    """Whether two texts differ only where one has our placeholder and the other a foreign one of the same kind."""
    if not PLACEHOLDER.search(one) or PLACEHOLDER.split(one) != PLACEHOLDER.split(other):
        return False
    return all(
        a == b or (a.split(":")[1] == b.split(":")[1] and _is_foreign(a) != _is_foreign(b))
        for a, b in zip(PLACEHOLDER.findall(one), PLACEHOLDER.findall(other), strict=True)
    )


def placeholder_in(value: Any) -> str | None:
    """The first placeholder in a JSON value."""
    return found[0] if (found := PLACEHOLDER.search(compact(value))) else None


def redact(rule: str | re.Pattern[str] | Rule) -> Callable[[], None]:
    """Also hide what a regular expression matches, or pass all text through a function, in this process.

    Returns a function that takes the rule out again.
    """
    if isinstance(rule, str | re.Pattern):
        try:
            pattern = re.compile(rule)
        except re.error as error:
            raise BadOption(f"{rule!r} is not a regular expression: {error}.") from error
        added: Rule = lambda text: _replace("custom", pattern, text)  # noqa: E731
    else:
        added = rule
    _rules.append(added)
    return lambda: _rules.remove(added)


def personal_data(*kinds: str) -> Rule:
    """Make a rule for `redact` that hides each "card", "email", "phone" and "iban", or only the kinds that are named.

    A value gets the same placeholder however it is spaced or capitalised.

    - `card`: 13 to 19 digits with a known issuer's prefix and a valid check digit. It misses expiry dates and
      security codes.
    - `email`: addresses in Latin letters.
    - `phone`: numbers that start with `+`, North American ones with punctuation, and grouped ones that start with
      `0`. A national and an international form of one number may get different placeholders.
    - `iban`: IBANs whose check digits hold. It misses national account numbers.

    A check such as `called("forward", to="eve@example.net")` matches that address's placeholder, if the same rule is
    set in the process that reruns.
    """
    if unknown := [kind for kind in kinds if kind not in tuple(FINDERS)]:
        raise BadOption(f"There is no rule named {unknown[0]!r}. There are: {', '.join(FINDERS)}.")
    return partial(_without_personal_data, [kind for kind in FINDERS if kind in kinds or not kinds])


def _without_personal_data(kinds: list[str], text: str) -> str:
    for kind in kinds:
        parts, position = [], 0
        for start, end, value in FINDERS[kind](text):
            # A number in JSON text becomes a string there, so that a call's arguments can still be read.
            number = text[end : end + 1] in (",", "}", "\n") and _JSON_NUMBER_AT.search(text, max(start - 12, 0), start)
            quote = number[1] if number else ""
            parts += [text[position:start], quote, placeholder(kind, value), quote]
            position = end
        text = "".join([*parts, text[position:]])
    return text


@cache
def _rules_named(setting: str) -> tuple[Rule, ...]:
    """The ready rules that RUNTAPE_REDACT lists."""
    words = set(setting.lower().replace(",", " ").split()) - set(WORDS)
    if unknown := ", ".join(sorted(words - set(FINDERS))):
        problem = (
            f"RUNTAPE_REDACT names no rule in {unknown!r}, so that is not hidden. There are: {', '.join(FINDERS)}."
        )
        logging.getLogger("runtape_sdk").warning("runtape-sdk: %s", problem)
    return (personal_data(*kinds),) if (kinds := words & set(FINDERS)) else ()


def add_credential(secret: object) -> None:
    """Name a client's own key, so that it is caught whatever its shape."""
    if isinstance(secret, str) and len(secret) >= _MIN_CREDENTIAL_LENGTH and secret not in _credentials:
        _credentials[secret] = None
        for oldest in list(_credentials)[:-_MAX_CREDENTIALS]:
            _credentials.pop(oldest, None)


def redact_text(text: str) -> str:
    if len(text) >= _MIN_CREDENTIAL_LENGTH:
        for secret in list(_credentials):
            if secret in text:
                text = text.replace(secret, placeholder("api-key", secret))
        if (hinted := set(filter(text.lower().__contains__, _ALL_HINTS))) and _shapes_wanted():
            for kind, hints, pattern in _SHAPES:
                if not hinted.isdisjoint(hints):
                    text = _replace(kind, pattern, text)
            if not hinted.isdisjoint(HINTS):
                text = _without_named_secrets(text)
    for rule in (*_rules_named(os.environ.get("RUNTAPE_REDACT", "")), *_rules):
        text = rule(text)
    return text


def redact_value(value: Any, text: Rule = redact_text) -> Any:
    """A redacted copy of a JSON value. A string under a name such as `password` is a secret whatever its shape."""
    if isinstance(value, str):
        return text(value)
    if isinstance(value, list):
        return [redact_value(item, text) for item in value]
    if (
        type(value) is int
        and _SMALLEST_CARD <= value < 10**19
        and (card := text(str(value))).startswith("[REDACTED:card:")
    ):
        return card
    if not isinstance(value, dict):
        return value
    redacted = {}
    for key, item in value.items():
        clean = redact_value(item, text)
        if isinstance(clean, str) and clean and is_secret_field(key, clean) and not PLACEHOLDER.search(clean):
            clean = placeholder("secret", clean) if _shapes_wanted() else clean
        redacted[text(key) if len(key) >= _MIN_CREDENTIAL_LENGTH or "@" in key else key] = clean
    return redacted


def _without_named_secrets(text: str) -> str:
    parts, position = [], 0
    for start, end in named_secrets(text):
        parts += [text[position:start], placeholder("secret", text[start:end])]
        position = end
    return "".join([*parts, text[position:]])


def _shapes_wanted() -> bool:
    return switch("RUNTAPE_REDACT", default=True)


def _replace(kind: str, pattern: re.Pattern[str], text: str) -> str:
    group: str | int = "secret" if "secret" in pattern.groupindex else 0

    def swap(match: re.Match[str]) -> str:
        if not match[group]:
            return match[0]
        start, end = match.span(group)
        return text[match.start() : start] + placeholder(kind, match[group]) + text[end : match.end()]

    # Placeholders are stepped over, so that redacting twice changes nothing more.
    if PLACEHOLDER.search(text):
        parts = re.split(f"({PLACEHOLDER.pattern})", text)
        return "".join(part if i % 2 else _replace(kind, pattern, part) for i, part in enumerate(parts))
    return pattern.sub(swap, text)
