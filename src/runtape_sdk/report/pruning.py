"""What a prune removed, as text."""

from rich.console import RenderableType
from rich.filesize import decimal

from runtape_sdk.report.terminal import counted, safe
from runtape_sdk.store.catalog import bullets
from runtape_sdk.store.pruning import Pruning


def render_pruning(pruning: Pruning) -> RenderableType:
    verb = "Would remove" if pruning.dry_run else "Removed"
    removed = f"{counted(len(pruning.runs), 'run')} and {counted(len(pruning.results), 'kept result')}"
    lines = [f"{verb} {removed} ({decimal(pruning.freed_bytes)}).{bullets(list(pruning.runs))}"]
    if pruning.cached_results:
        lines.append(f"{verb} {counted(pruning.cached_results, 'entry', 'entries')} from the cache.")
    if pruning.spared:
        advice = "--unfinished removes them too."
        lines.append(
            f"These stay, as they have not finished or cannot be read. {advice}{bullets(list(pruning.spared))}"
        )
    return safe("\n".join(lines))
