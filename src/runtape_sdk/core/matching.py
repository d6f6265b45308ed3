"""When two tool calls are the same call: equal in the arguments that matter, whatever their free text says.

A near copy is a call that is not the same, but differs only in spelling, as `rm -f x` does from `rm --force x;`.
"""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from runtape_sdk.core.data import Json, one_line
from runtape_sdk.core.redaction import same_but_for_key
from runtape_sdk.core.reply import ToolCall

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")
_PROSE_NAMES = re.compile(
    r"(^|_)(reason|reasoning|rationale|note|notes|comment|summary|explanation|justification|thought|message|msg"
    r"|body|text|content|description|subject|memo|details|feedback|question|answer|reply)$"
)
_EXACT_NAMES = re.compile(r"(^|_)(path|file|url|name|address\d?|street|city|id|to)$")
_CODE_NAMES = re.compile(
    r"(^|_)(commands?|cmd|sql|code|script|query|queries|q|statement|stmt|expression|expr|filter|where|pattern|regex"
    r"|program|snippet|patch|diff|shell|bash|python|jql|cypher|graphql)(_(text|content|body|string|str|line))?$"
)
_CODE_DESCRIPTION = re.compile(
    r"(?i)(the |an? )?((?!(for|of|on|about|why)\b)\w+ ){0,2}(command|query|code|script|sql|regex)\b(?! (was|is))"
)
_PROGRAMS = (
    "sudo|rm|mv|cp|ls|cd|mkdir|rmdir|chmod|chown|pkill|dd|git|gh|docker|kubectl|helm|terraform|aws|gcloud|az|npm|npx"
    "|yarn|pip3?|uv|cargo|apt|apt-get|brew|systemctl|curl|wget|ssh|scp|rsync|grep|sed|awk|tar|echo|psql|mysql|redis-cli"
    "|python3?|bash|sh"
)
_CODE_LINE = re.compile(
    rf"(\$ )?({_PROGRAMS})( (?!(is|was|has|had|failed)\b)|$)|#!/|```"
    r"|[a-z./~][\w./-]*( [a-z][\w-]*)? (--?[a-zA-Z]|[~.]{0,2}/\w)|[A-Z][a-z]+-[A-Z]\w+ [-$A-Z]"  # any other command
    r"|(?i:select (distinct )?(\*|[\w.()*]+( as \w+)?(, ?[\w.()*]+( as \w+)?)*) from [\w.\"`]+"
    r"( \w+)?( (where|join|left|inner|order by|group by|limit)\b|;|$)|insert into \S+ ?(\(|values|select)"
    r"|update \S+ set \S+ ?=|delete from [\w.\"`]+( where\b|;|$)|with \w+ as \("
    r"|(grant|revoke) \w+( \w+)? on \S+ (to|from)"
    r"|(drop|create|alter|truncate) (table|database|schema|index|view) (if (not )?exists )?[\w.\"`]+"
    r"( ?[(;]|$| (add|drop|rename|alter|cascade|on|as)\b))"
    r"|(SELECT|FROM|WHERE|INSERT|DELETE|MATCH|RETURN|(LEFT |INNER )?JOIN|(ORDER|GROUP) BY|LIMIT)( |$)"
    r"|(def|class|function|func|fn) \w+ ?[(:{]|import [\w.]+(,| as |;|$)|from [\w.]+ import |(const|let|var) \w+ ?="
    r"|(for \w+(, \w+)* in|if|elif|while|with) .*:$|(else|try|except.*):$|return\b(?!.*\.$)"
    r"|(await |\()?[\w.$]+\((?!s\))"
    r"|[\w.\[\]\"']+ ?[-+*]?= ?\S|.*(\{|&&.*|\);)$|[})\]]+[;,]?$|[{\[] ?\"|(query|mutation)? ?\{ ?\w+ ?[({]"
)
_FUNCTION_WORDS = re.compile(r"\b(the|an?|is|was|are|to|of|for|and|in|on|it|has|not|by|with)\b|[.,!?](\s|$)")
_CODE_TOKEN = re.compile(r"(?<![\w-])--?[A-Za-z][\w-]*|\w+|[^\w\s\"'`]")
_CODE_MARKS = re.compile(r"[=*|<>{}\\]|(^|\s)--?[a-z]|(^|\s)[~.]?/\w|^[A-Z]{4,} [A-Z*]")
_WIDE_SCRIPT = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]")
_PROSE_WORDS = 5
_Same = Callable[[Any, Any], bool]


def same_value(one: Any, other: Any) -> bool:
    """Equal as a tool would see them: 40, 40.0 and "40.00" are one amount."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_value(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(same_value, one, other))
    if isinstance(one, bool) != isinstance(other, bool):
        return False
    if _normal(one) == _normal(other):
        return True
    return isinstance(one, str) and isinstance(other, str) and same_but_for_key(one, other)


def value_key(value: Any) -> Hashable:
    """Equal for JSON values that are the same value."""
    if isinstance(value, dict):
        return frozenset((key, value_key(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(value_key, value))
    return isinstance(value, bool), _normal(value)


def as_number(value: Any) -> Decimal | None:
    """The finite number that a value is, or that a string spells."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if is_number or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        number = Decimal(str(value))
        return number if number.is_finite() else None
    return None


def _normal(value: Any) -> Any:
    value = one_line(value) if isinstance(value, str) else value
    number = as_number(value)
    return value if number is None else number


def is_free_text(name: str, value: Any, schema: Json) -> bool:
    """Whether a model could reword this argument and mean the same."""
    if not isinstance(value, str) or {"enum", "const", "pattern", "format", "contentMediaType"} & schema.keys():
        return False
    name = _snake_case(name)
    if is_command(name, value) or _CODE_DESCRIPTION.match(str(schema.get("description", ""))):
        return False
    if _PROSE_NAMES.search(name):
        return True
    if value.isascii() and value[:1].islower() and not _FUNCTION_WORDS.search(value):
        return False  # bare words, which may be a command of a program that is not known here
    if _EXACT_NAMES.search(name) or _CODE_MARKS.search(value):
        return False
    return len(value.split()) + len(_WIDE_SCRIPT.findall(value)) // 2 >= _PROSE_WORDS


def is_command(name: str, value: str) -> bool:
    """Whether an argument holds code, a command or a query, by its name or by how it reads."""
    return bool(_CODE_NAMES.search(_snake_case(name))) or _is_code(value)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _is_code(text: str) -> bool:
    """Whether half the lines read as code, a command or a query. Prose that quotes one is still prose."""
    lines = [line.strip()[:300] for line in text.strip().splitlines()[:40] if not re.match(r"\s*($|(#|//|--) )", line)]
    if lines and lines[0].startswith(("#!/", "```")):
        return True
    return 2 * sum(bool(_CODE_LINE.match(line)) for line in lines) >= max(1, len(lines))


def _same_but_for_spelling(one: Any, other: Any) -> bool:
    if not (isinstance(one, str) and isinstance(other, str)) or same_value(one, other):
        return same_value(one, other)
    (words, flags), (other_words, other_flags) = _tokens(one), _tokens(other)
    # A short flag is taken for a long one with its initial. Two long ones must be equal.
    only, other_only = flags - other_flags, other_flags - flags
    pairs = zip(sorted(only), sorted(other_only), strict=False)
    same_flags = len(only) == len(other_only) and all(a == b[0] or b == a[0] for a, b in pairs)
    return words == other_words and same_flags


def _tokens(text: str) -> tuple[list[str], set[str]]:
    """The words and the flags of a command or a query, without case, quotes, spacing or an ending."""
    text = re.sub(r"(?<!\S)\./|(?<=\w)/(?=[\s\"']|$)", "", text.strip().rstrip("; \n")).casefold()
    words, flags = [], set()
    for token in _CODE_TOKEN.findall(text):
        if token.startswith("--"):
            flags.add(token[2:])
        elif token.startswith("-") and len(token) > 1:
            flags.update(token[1:])
        elif token != "=" or not flags:  # as in --depth=1
            words.append(token)
    return words, flags


class CallPattern:
    """A recorded call, reduced to the arguments that matter."""

    def __init__(self, call: ToolCall, schemas: Mapping[str, Json]) -> None:
        self.call = call
        self._schema = schemas.get(call.name, {})
        self.arguments: Json = _deciding(call.arguments, self._schema)
        self.ignored = [name for name in call.arguments if name not in self.arguments]

    def matches(self, call: ToolCall) -> bool:
        return self._fits(call, same_value)

    def is_near_copy(self, call: ToolCall) -> bool:
        """Whether a call that does not match differs only in case, quotes, spacing, a last `;` or its flags' form."""
        return not self.matches(call) and self._fits(call, _same_but_for_spelling)

    def _fits(self, call: ToolCall, same: _Same) -> bool:
        if call.name != self.call.name or (call.malformed is None) != (self.call.malformed is None):
            return False
        return _agrees(self.call.arguments, call.arguments, self._schema, same)

    def __str__(self) -> str:
        shown = str(ToolCall(name=self.call.name, arguments=self.arguments, malformed=self.call.malformed))
        return shown + (f", whatever the wording of {' and '.join(self.ignored)}" if self.ignored else "")


def _part(schema: Json, *keys: str) -> Json:
    part: Any = schema
    for key in keys:
        part = part.get(key) if isinstance(part, dict) else None
    return part if isinstance(part, dict) else {}


def _deciding(value: Any, schema: Json) -> Any:
    if isinstance(value, list):
        return [_deciding(item, _part(schema, "items")) for item in value]
    if not isinstance(value, dict):
        return value
    fields = ((key, item, _part(schema, "properties", key)) for key, item in value.items())
    return {key: _deciding(item, part) for key, item, part in fields if not is_free_text(key, item, part)}


def _agrees(recorded: Any, seen: Any, schema: Json, same: _Same) -> bool:
    if isinstance(recorded, list) and isinstance(seen, list):
        return len(recorded) == len(seen) and _agree_in_any_order(recorded, seen, _part(schema, "items"), same)
    if not (isinstance(recorded, dict) and isinstance(seen, dict)):
        return same(recorded, seen)
    for key in recorded.keys() | seen.keys():
        part = _part(schema, "properties", key)
        if is_free_text(key, recorded.get(key, seen.get(key)), part):
            continue
        # An argument that is left out has its default.
        if not _agrees(recorded.get(key, part.get("default")), seen.get(key, part.get("default")), part, same):
            return False
    return True


def _agree_in_any_order(recorded: Sequence[Any], seen: Sequence[Any], schema: Json, same: _Same) -> bool:
    left = list(seen)
    for item in recorded:
        match = next((i for i, other in enumerate(left) if _agrees(item, other, schema, same)), None)
        if match is None:
            return False
        del left[match]
    return True
