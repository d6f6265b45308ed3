"""`prune`."""

import re
from datetime import timedelta
from typing import TYPE_CHECKING

from runtape_sdk.api.handle import Result
from runtape_sdk.core.errors import BadOption
from runtape_sdk.report.pruning import render_pruning
from runtape_sdk.store.pruning import Pruning, prune_store

if TYPE_CHECKING:
    from rich.console import RenderableType

_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


class PruneReport(Result[Pruning]):
    def __rich__(self) -> "RenderableType":
        return render_pruning(self.data)


def prune(
    *,
    older_than: timedelta | str | None = None,
    keep: int | None = None,
    unfinished: bool = False,
    clear_cache: bool = False,
    dry_run: bool = False,
) -> PruneReport:
    """Remove runs that were last written more than `older_than` ago, such as "30d", apart from the latest `keep`.

    Runs that have not finished stay, unless `unfinished` is true. `clear_cache` also empties the cache of samples.
    """
    if older_than is None and keep is None and not clear_cache:
        raise BadOption(
            "Say what to remove: older_than (--older-than 30d), keep (--keep 100) or clear_cache (--clear-cache)."
        )
    if keep is not None and (type(keep) is not int or keep < 0):
        raise BadOption(f"keep must be a whole number that is not negative, not {keep!r}.")
    age = None if older_than is None else _age(older_than)
    return PruneReport(prune_store(age, keep, unfinished=unfinished, cache=clear_cache, dry_run=dry_run))


def _age(given: timedelta | str) -> timedelta:
    if isinstance(given, timedelta) and given >= timedelta(0):
        return given
    if isinstance(given, str) and (match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([hdw])", given.strip().lower())):
        return timedelta(**{_UNITS[match[2]]: float(match[1])})
    raise BadOption(f"An age is a number with h, d or w after it, such as 30d, not {given!r}.")
