"""What `grep` found."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from runtape_sdk.alignment.mentions import Matches, Mention, Trail
from runtape_sdk.report.terminal import counted, safe

_MOST_LINES = 10


def render_matches(matches: Matches, everything: bool = False) -> RenderableType:
    parts: list[RenderableType] = []
    for trail in matches.trails:
        parts += [safe(f"Run {trail.run_id[:12]}  {trail.run_name}", "bold"), _table(trail, everything), ""]
    found = f"is in {len(matches.trails):,}" if matches.trails else "is in none"
    return Group(*parts, safe(f'"{matches.text}" {found} of {counted(matches.searched, "run")}.'))


def _table(trail: Trail, everything: bool) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for label, mentions in (("Entered", (trail.entered,)), ("Used by", trail.used), ("Also in", trail.repeated)):
        shown = mentions if everything else mentions[:_MOST_LINES]
        for i, mention in enumerate(shown):
            table.add_row("" if i else f"  {label}", safe(mention.span_id), _in_place(mention))
        if len(shown) < len(mentions):
            table.add_row("", "", f"and {len(mentions) - len(shown):,} more (--all lists them)")
        if not mentions and label == "Used by":
            table.add_row(f"  {label}", "-", "no later call or reply")
    return table


def _in_place(mention: Mention) -> Text:
    before, match, after = (text.replace("\n", " ") for text in (mention.before, mention.match, mention.after))
    marked = (safe(before, "dim"), safe(f">>>{match}<<<", "bold red"), safe(after, "dim"))
    return Text.assemble(safe(mention.where), "\n", *marked, overflow="fold")
