"""What an agent's tools may do, as data."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError, field_serializer, field_validator

from runtape_sdk.core.conditions import strictly, validator_for
from runtape_sdk.core.data import Frozen, Json
from runtape_sdk.core.errors import BadOption

ANY = "*"
HOST_RULE = re.compile(r"(?P<host>\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*\.?|\[[0-9a-fA-F:.]+\])(?::(?P<port>\d{1,5}))?")

Condition = Json | Callable[[Any], object]
"""A JSON Schema that an argument must fit, or a function that must return True for it."""


class Policy(Frozen):
    """The tools, folders, hosts and arguments that an agent may use.

    Whatever it does not allow is denied, and so is a call whose check raises. `"*"` allows any tool, folder or host.
    Tasks, threads and forks that a run starts stay under its policy.

    A policy can be stored with `model_dump_json`. A function comes back from that as a condition that nothing meets.
    """

    tools: tuple[str, ...] = ()
    """Names, or patterns such as `read_*`.

    A tool that another tool calls must be allowed too, and so must a provider's own tools, such as `web_search`.
    Hand-offs and model calls need no rule.
    """
    deny: tuple[str, ...] = ()
    """Tools that are denied even if `tools` allows them."""
    folders: tuple[str, ...] = ()
    """Folders, with all that is beneath them. `..`, `~` and links are resolved before a path is judged."""
    hosts: tuple[str, ...] = ()
    """Such as `example.com` on any port, `*.example.com` or `localhost:8080`."""
    where: dict[str, dict[str, Condition]] = {}  # noqa: RUF012
    """By tool and argument, a JSON Schema or a function that must return `True`.

    A schema is read strictly: `{"maximum": 100}` also demands a number, and a misspelt keyword is an error. A `pattern`
    matches anywhere unless you anchor it. The argument must be given, or have a default in a decorated function.
    """
    paths: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """By tool, the arguments that are paths.

    For a tool that is not listed, a path is a `Path` object, or an argument at any depth whose name ends in a word such
    as `path`, `file`, `folder` or `dir`.
    """
    urls: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """By tool, the arguments that are addresses.

    For a tool that is not listed, an address is a value that is one URL, or an argument whose name ends in `url`, `uri`
    or `host`.
    """
    base: str | None = None
    """The folder from which tools read a relative path, if that is not the working directory."""

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            tools: Sequence[str] = (),
            deny: Sequence[str] = (),
            folders: Sequence[str | os.PathLike[str]] = (),
            hosts: Sequence[str] = (),
            where: Mapping[str, Mapping[str, Condition]] = {},
            paths: Mapping[str, Sequence[str]] = {},
            urls: Mapping[str, Sequence[str]] = {},
            base: str | os.PathLike[str] | None = None,
        ) -> None: ...

    else:

        def __init__(self, **rules):
            try:
                super().__init__(**rules)
            except ValidationError as error:
                problem = error.errors()[0]
                place = ".".join(map(str, problem["loc"][:3]))
                advice = f" A policy has: {', '.join(Policy.model_fields)}." if place not in Policy.model_fields else ""
                raise BadOption(f"The policy's {place} cannot be used: {problem['msg']}.{advice}") from None
            self._check()

    def _check(self) -> None:
        for rule in self.hosts:
            if not HOST_RULE.fullmatch(rule):
                raise BadOption(f"A policy's host reads like example.com, *.example.com or [::1]:8080, not {rule!r}.")
        if any(not folder or "\0" in folder or (ANY in folder and folder != ANY) for folder in self.folders):
            raise BadOption('A policy\'s folder is a path, which covers all beneath it, or "*" alone for anywhere.')
        for tool, conditions in self.where.items():
            for name, condition in conditions.items():
                if isinstance(condition, dict):
                    place = f"The condition on {name} of {tool}"
                    validator_for(strictly(condition, place), place)

    @field_validator("tools", "deny", "folders", "hosts", "base", mode="before")
    @classmethod
    def _paths_as_text(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [cls._paths_as_text(item) for item in given]
        return os.fspath(given) if isinstance(given, os.PathLike) else given

    @field_serializer("where", when_used="json")
    def _without_functions(self, where: dict[str, dict[str, Condition]]) -> dict[str, Json]:
        """Store each function as a condition that nothing meets, so that a policy read back allows no more."""

        def stored(condition: Condition) -> Json:
            name = getattr(condition, "__qualname__", type(condition).__name__)
            return condition if isinstance(condition, dict) else {"not": {}, "description": f"the function {name}"}

        return {tool: {name: stored(each) for name, each in given.items()} for tool, given in where.items()}

    def __repr__(self) -> str:
        """Source that builds it again."""
        rules = self.model_dump(mode="json", exclude_defaults=True)
        return f"Policy({', '.join(f'{name}={value!r}' for name, value in rules.items())})"

    __str__ = __repr__
