"""What several operations ask of their arguments."""

from collections.abc import Collection, Mapping

from runtape_sdk.core.budget import Budget, as_budget
from runtape_sdk.core.errors import BadOption


def limited(budget: Budget | int | None, otherwise: int | None = None) -> Budget:
    """A budget that ends. One that sets no limit on what is paid for gets `otherwise` samples, or is refused."""
    limit = Budget() if budget is None else as_budget(budget, "samples")
    if (limit.samples, limit.tokens, limit.money) != (None, None, None):
        return limit
    if otherwise is None:
        raise BadOption("This budget needs a limit on samples, tokens or money.")
    return limit.model_copy(update={"samples": otherwise})


def require_count(name: str, given: object) -> None:
    if type(given) is not int or given < 1:
        raise BadOption(f"{name} must be a whole number of at least 1, not {given!r}.")


def checked_mappings(**options: object) -> None:
    for name, given in options.items():
        if given is not None and not (isinstance(given, Mapping) and all(isinstance(key, str) for key in given)):
            raise BadOption(f"{name} must be a dict with names as its keys, not {given!r:.80}.")


def checked_names(option: str, given: object) -> frozenset[str]:
    named = [given] if isinstance(given, str) else given
    if not (isinstance(named, Collection) and all(isinstance(name, str) for name in named)):
        what = "the ids of steps" if option == "rerun" else "the names of tools"
        raise BadOption(f"{option} must be {what}, not {given!r:.80}.")
    return frozenset(named)
