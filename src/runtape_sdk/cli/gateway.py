"""Gives each command that has `--base-url` the flags that say how to sign in there.

They are added only on the command line. An MCP tool has neither, or its caller could send any variable away.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from runtape_sdk.cli.options import Many, flag
from runtape_sdk.core.errors import BadOption
from runtape_sdk.executors.keys import gateway

_FLAGS = {
    "key_variable": Annotated[
        str | None,
        flag("--key-variable", "With --base-url: read the API key from this environment variable.", "NAME", "Reruns"),
    ],
    "header": Annotated[
        Many,
        flag(
            "--header",
            "With --base-url: send this header too. $NAME in it is read from the environment.",
            "'NAME: VALUE'",
            "Reruns",
        ),
    ],
}


def with_gateway_flags(command: Callable[..., None]) -> Callable[..., None]:
    own = inspect.signature(command, eval_str=True).parameters
    if "base_url" not in own:
        return command

    @functools.wraps(command)
    def signed_in(*, key_variable: str | None, header: Many, **given: Any) -> None:
        if key_variable is None and not header:
            return command(**given)
        if given["base_url"] is None:
            raise BadOption("--key-variable and --header need --base-url, which says where they may be sent.")
        undo = gateway(given["base_url"], key_variable=key_variable, headers=dict(map(_name_and_value, header or ())))
        try:
            return command(**given)
        finally:
            undo()

    keyword = inspect.Parameter.KEYWORD_ONLY
    flags = [each.replace(kind=keyword) for each in own.values()]
    after = list(own).index("base_url") + 1
    flags[after:after] = [inspect.Parameter(name, keyword, default=None, annotation=it) for name, it in _FLAGS.items()]
    signed_in.__signature__ = inspect.Signature(flags)  # type: ignore[attr-defined]
    signed_in.__annotations__ = {each.name: each.annotation for each in flags}
    return signed_in


def _name_and_value(header: str) -> tuple[str, str]:
    name, colon, value = header.partition(":")
    if not colon:  # it is not quoted, since it may hold a secret
        raise BadOption("--header takes a name, a colon and a value, such as 'x-gateway-key: $GATEWAY_API_KEY'.")
    return name.strip(), value.strip()
