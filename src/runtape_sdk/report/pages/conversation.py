"""Builds a conversation's page: the transcript of its turns, each with its labels and results."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from runtape_sdk.core.run import Run, RunSummary
from runtape_sdk.report.pages.rendering import Links, Pager, render
from runtape_sdk.report.pages.transcript import Entry, Transcriber
from runtape_sdk.store.results import ResultSummary


class ShownTurn(NamedTuple):
    run: Run
    summary: RunSummary
    entries: list[Entry]
    results: Sequence[ResultSummary]


def conversation_view(
    turns: Sequence[tuple[Run, RunSummary]], about: Mapping[str, Sequence[ResultSummary]], links: Links, pager: Pager
) -> Markup:
    """Render turns of one conversation, which are given in order."""
    transcriber = Transcriber()
    shown = [ShownTurn(run, summary, transcriber.entries(run), about.get(run.id, ())) for run, summary in turns]
    return render("conversation", name=shown[0].run.conversation, turns=shown, pager=pager, links=links)
