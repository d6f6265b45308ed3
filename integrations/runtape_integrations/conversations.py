"""Makes a run a turn of the conversation that a framework's own id names."""

from collections.abc import Callable
from typing import Any

from runtape_integrations.values import Arguments, Json, Wrapper
from runtape_sdk.integrations import LogErrors, current_run


def naming_conversation(id_in: Callable[[Any, Arguments, Json], object]) -> Wrapper:
    """A seam's wrapper for the call that starts a framework's work. `id_in` gets the instance and the arguments."""

    def wrapper(wrapped: Any, instance: Any, args: Arguments, kwargs: Json) -> Any:
        if run := current_run():
            with LogErrors("reading a conversation's id"):
                run.set_conversation(id_in(instance, args, kwargs))
        return wrapped(*args, **kwargs)

    return wrapper
