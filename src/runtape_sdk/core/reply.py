"""What a model answered, in a form that is the same for every provider."""

import json
from typing import Any, Self

from runtape_sdk.core.data import Frozen, one_line, shorten


class ToolCall(Frozen):
    """A call of a tool that a model asked for."""

    name: str
    arguments: dict[str, Any] = {}  # noqa: RUF012
    id: str | None = None
    malformed: str | None = None
    """The arguments as they came, when they were not a JSON object."""

    @classmethod
    def parse(cls, name: str, arguments: Any, id: str | None = None) -> Self:
        """Read arguments that came as an object or as JSON text."""
        parsed = arguments or {}
        if isinstance(parsed, str):
            try:
                parsed = json.loads(parsed)
            except (ValueError, RecursionError):
                parsed = None
        if isinstance(parsed, dict):
            return cls(name=name, arguments=parsed, id=id)
        return cls(name=name, id=id, malformed=str(arguments))

    def __str__(self) -> str:
        return f"{self.name}({brief_arguments(self)})"


class Reply(Frozen):
    """A model's answer, in the same form for every provider."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    """The tool calls that it asks for."""
    finish_reason: str | None = None
    """Why the model stopped, in the provider's own word."""

    def __str__(self) -> str:
        if self.calls:
            return ", ".join(map(str, self.calls))
        return f"text: {brief_text(self)}"


class Usage(Frozen):
    """The tokens that one model call used."""

    input_tokens: int = 0
    """All of the prompt, cached tokens included."""
    cached_tokens: int = 0
    """Input tokens that the provider read from its prompt cache."""
    cache_write_tokens: int = 0
    """Input tokens that it wrote to that cache."""
    output_tokens: int = 0

    @property
    def tokens(self) -> int:
        """Input and output tokens together."""
        return self.input_tokens + self.output_tokens


def brief_arguments(call: ToolCall) -> str:
    shown = (f"{key}={shorten(json.dumps(v, ensure_ascii=False), 80)}" for key, v in call.arguments.items())
    return shorten(call.malformed, 80) if call.malformed else ", ".join(shown)


def brief_text(reply: Reply) -> str:
    return f'"{shorten(one_line(reply.text), 120)}"'
