"""The commands that start a server: `view` for a browser, and `mcp` for a coding agent."""

import os
import sys
import threading
import webbrowser
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from runtape_sdk.api.store import selected_runs
from runtape_sdk.api.view import Subject, page_of, sources_of, subject_of
from runtape_sdk.cli.options import AsJson, From, Many, SelectionFlags, find_replay, flag, with_shared_flags
from runtape_sdk.cli.output import show_json
from runtape_sdk.core.budget import Budget
from runtape_sdk.core.errors import BadOption, RuntapeError
from runtape_sdk.core.selection import Selection
from runtape_sdk.report.terminal import visible
from runtape_sdk.store.catalog import files_in, is_path_or_folder
from runtape_sdk.store.results import is_result_file

DEFAULT_CAP = 2000
_CAP, _ALLOWED = "Spending, over all calls to this server process", "What a client may ask for"


@with_shared_flags
def view(
    which: SelectionFlags,
    reference: Annotated[
        str | None,
        typer.Argument(
            metavar="[REF]", help="What to open: a result's id, a run's id, a span id, tool:NAME, a file or a folder."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Write one HTML file, of REF or the latest run, and start no server."
        ),
    ] = None,
    source: From = None,
    port: Annotated[
        int | None,
        typer.Option(
            "--port",
            min=0,
            max=65535,
            metavar="N",
            help="Serve on this port. By default 7878, or any free port if that is taken.",
        ),
    ] = None,
    browser: Annotated[bool, flag("--open/--no-open", "From a terminal, also open a browser.")] = True,
    as_json: AsJson = False,
) -> None:
    """Show runs and results in a browser.

    The server only reads, and listens on this machine alone. Its other users can reach it, so on a shared machine use
    --output.
    """
    from runtape_sdk.report.pages.server import Site, open_viewer  # other commands start without jinja2

    if reference and is_path_or_folder(reference) and not is_result_file(Path(reference).expanduser()):
        source, reference = Path(reference), None
    source = source and source.expanduser()
    selection, subject = which.selection, Subject()
    if selection and reference:
        raise BadOption(f"REF names what to show, so it cannot be combined with a selection ({selection}).")
    if selection and output:
        subject = subject_of(selected_runs(source, selection))
    elif not selection and (reference or output or (source and source.is_file())):
        subject = _subject(reference, source)
    files_in(source)  # a path that is not there is named now, and not in the browser
    if output:
        written = page_of(subject, source).write(output)
        return show_json({"output": str(written)}) if as_json else print(f"Wrote {visible(written)}")
    with open_viewer(Site(sources_of(subject, source)), port) as viewer:
        url = viewer.url + _address(subject, selection)
        show_json({"url": url}) if as_json else print(f"Viewing at {url}\nPress Ctrl+C to stop.")
        sys.stdout.flush()
        if browser and sys.stdout.isatty():
            # A browser that lives in the terminal holds this call until it is closed, and needs the server meanwhile.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            viewer.serve_forever()
    return None


def _subject(reference: str | None, source: Path | None) -> Subject:
    if reference and source:
        point = find_replay(reference, source, None, None, None)
        return Subject([point.run], point.step)
    return subject_of(reference or source)


def _address(subject: Subject, selection: Selection) -> str:
    from runtape_sdk.report.pages.listing import query_for
    from runtape_sdk.report.pages.rendering import Links

    if selection.conversation is not None and selection == Selection(conversation=selection.conversation):
        return Links().conversation(selection.conversation) or "/"
    if selection:
        return f"/?{query_for(selection)}"
    if subject.result is not None:
        return Links().result(subject.result.result_id or "") or "/"
    if len(subject.runs) == 1:
        return Links().run(subject.runs[0].id, subject.step.span_id if subject.step else None) or "/"
    return "/"


def serve_mcp(
    context: typer.Context,
    folder: Annotated[Path, flag("--folder", "The working folder. Paths and code must lie inside it.", "DIR")] = Path(),
    budget: Annotated[int, flag("--budget", "The most model samples to pay for.", "N", _CAP)] = DEFAULT_CAP,
    max_tokens: Annotated[int | None, flag("--max-tokens", "The most tokens to pay for.", "N", _CAP)] = None,
    max_money: Annotated[float | None, flag("--max-money", "The most US dollars to spend.", "USD", _CAP)] = None,
    base_urls: Annotated[
        Many,
        flag("--allow-base-url", "Let a client send requests, with your API key, to this endpoint.", "URL", _ALLOWED),
    ] = None,
    hosted_tools: Annotated[
        bool,
        flag("--allow-hosted-tools", "Let a client rerun the tools that the provider runs itself.", None, _ALLOWED),
    ] = False,
) -> None:
    """Serve these commands as MCP tools to a coding agent.

    It speaks on standard input and output, and needs the package's `mcp` extra.
    """
    if find_spec("mcp") is None:
        raise RuntapeError("The MCP server needs an extra: pip install 'runtape-sdk[mcp]'.")
    cap = Budget(samples=budget, tokens=max_tokens, money=max_money)
    try:
        from runtape_sdk.mcp_server.server import build_server, serve
    except ImportError as error:
        raise RuntapeError(f"The installed mcp package does not fit: pip install -U mcp. {error}") from error
    from runtape_sdk.mcp_server.permissions import Permissions, Workspace

    _enter(folder)
    serve(build_server(context.obj, Permissions(Workspace(), tuple(base_urls or ()), hosted_tools), cap))


def _enter(folder: Path) -> None:
    try:
        os.chdir(folder.expanduser())
    except OSError as error:
        raise BadOption(f"Cannot work in {folder}: {error.strerror}.") from error
    if Path.cwd() == Path.cwd().parent:  # where some clients start their servers
        raise BadOption("The working folder would be the whole file system. Name your project's with --folder.")
