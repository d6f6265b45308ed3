"""A result's page. Its words are those of the terminal's report."""

from collections.abc import Callable
from functools import cache
from typing import Any

from markupsafe import Markup

from runtape_sdk.core.run import Run
from runtape_sdk.report import diagnosis, diffs, fixes, patches
from runtape_sdk.report.pages.lining_up import aligned_rows, folded, patched_rows
from runtape_sdk.report.pages.links import Links
from runtape_sdk.report.pages.marking import marked_context
from runtape_sdk.report.pages.rendering import render
from runtape_sdk.store.results import ResultSummary

FindRun = Callable[[str], Run | None]


def result_view(summary: ResultSummary, data: Any, find_run: FindRun, links: Links) -> Markup:
    """A run is read only if the template asks for it: a triage is about thousands, and needs none."""
    return render(
        summary.kind,
        summary=summary,
        data=data,
        links=links,
        find_run=cache(find_run),
        words={"diagnosis": diagnosis, "diff": diffs, "fixes": fixes, "patch": patches}.get(summary.kind),
        marked_context=marked_context,
        aligned_rows=aligned_rows,
        folded=folded,
        patched_rows=patched_rows,
    )
