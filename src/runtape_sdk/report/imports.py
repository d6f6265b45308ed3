"""What an import brought, and what it lacks."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table

from runtape_sdk.report.terminal import counted, facts, safe
from runtape_sdk.store.imported import Imported

_MOST_ROWS = 20


def render_imports(imported: Sequence[Imported]) -> RenderableType:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for column in ("Run", "Name", "Model calls", "Replayable", "Tool calls", "In the store"):
        table.add_column(column, no_wrap=column != "Name", overflow="fold")
    for run in imported[-_MOST_ROWS:]:
        table.add_row(*map(safe, (run.id[:12], run.name, run.model_calls, run.replayable, run.tool_calls, run.outcome)))
    lacks = sum((Counter(run.lacks) for run in imported), Counter[str]())
    problems = dict.fromkeys(f"{run.source}: {problem}" for run in imported for problem in run.problems)
    remarks = [
        *_first("Lacks", [f"{lack}, in {counted(count, 'model call')}" for lack, count in lacks.most_common()]),
        *_first("Damaged", list(problems)),
        ("Next", f"runtape-sdk show {imported[-1].id[:12]}"),
    ]
    new = sum(run.outcome != "already there" for run in imported)
    shown = f" The last {_MOST_ROWS}:" if len(imported) > _MOST_ROWS else ""
    return Group(safe(f"Imported {counted(new, 'run')}.{shown}", "bold"), "", table, "", facts(*remarks))


def _first(label: str, lines: list[str]) -> list[tuple[str, str]]:
    more = [f"and {len(lines) - _MOST_ROWS:,} more (see --json)"] if len(lines) > _MOST_ROWS else []
    return [(label, line) for line in [*lines[:_MOST_ROWS], *more]]
