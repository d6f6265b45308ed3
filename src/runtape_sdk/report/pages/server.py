"""The viewer's server, and the page at each of its addresses. It serves this machine alone, and only reads."""

import errno
import logging
import re
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote

from markupsafe import Markup

from runtape_sdk.core.errors import BadOption, RuntapeError, UnknownReference
from runtape_sdk.core.run import Run
from runtape_sdk.features.grep import search
from runtape_sdk.report.kinds import open_data
from runtape_sdk.report.pages.conversation import conversation_view
from runtape_sdk.report.pages.listing import PER_PAGE, Query, paged, results_view, runs_view
from runtape_sdk.report.pages.rendering import Links, Tab, document, policy, render
from runtape_sdk.report.pages.results import result_view
from runtape_sdk.report.pages.sources import Sources, by_run
from runtape_sdk.report.pages.suite_runs import verdict_on
from runtape_sdk.report.pages.timeline import run_view
from runtape_sdk.store.catalog import bullets, only_match, runs_that_may_hold

_LINKS = Links()
_LIKE_AN_ID = re.compile(r"[0-9a-f]{6,}")
_MOST_NAMED = 10
USUAL_PORT = 7878
_LOG = logging.getLogger("runtape_sdk")
# A web site can point a name of its own at 127.0.0.1, and would then be allowed to read the answers.
# Any port will do, so that the viewer works through a forwarded one.
_OWN_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Site:
    """Builds the page for an address."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources

    def page(self, path: Sequence[str], query: Query) -> str:
        match path:
            case [] | ["runs"]:
                return _document("Runs", runs_view(self.sources, query), "Runs")
            case ["results"]:
                return _document("Results", results_view(self.sources, query), "Results")
            case ["search"]:
                return _document("Search", self._search(query), query=query.get("q", ""))
            case ["conversation"]:
                return self._conversation(query)
            case ["runs", prefix]:
                return self._run(self._find_run(prefix), f"No run has the id {prefix}. Its file may have been moved.")
            case ["tapes", relative]:
                return self._run(self.sources.tape(relative), f"The store holds no run at {relative}.")
            case ["results", prefix]:
                return self._result(prefix)
        raise UnknownReference("There is no page at this address.")

    def _find_run(self, prefix: str) -> Run | None:
        ids = self.sources.run_ids(prefix) or self.sources.run_ids(prefix.lower())
        if prefix not in ids and len(ids) > 1:
            raise UnknownReference(f"{prefix!r} fits {len(ids):,} runs. Give more of the id of one:{bullets(ids)}")
        return self.sources.run(prefix if prefix in ids else ids[0]) if ids else None

    def _search(self, query: Query) -> Markup:
        text = query.get("q", "").strip()
        matches = search(runs_that_may_hold(self.sources.source, text), text, ignore_case=True) if text else None
        shown, pager = paged(matches.trails[::-1] if matches else (), query)
        return render(
            "search", matches=matches, trails=shown, pager=pager, query=query, links=_LINKS, **self._named(text)
        )

    def _named(self, text: str) -> dict[str, Any]:
        """The runs and results whose id begins with a text. No run holds its own id as text, so a trace misses it."""
        is_id = _LIKE_AN_ID.fullmatch(text)
        run_ids, results = (self.sources.run_ids(text), self.sources.results()) if is_id else ([], [])
        return {
            "named_runs": [*filter(None, map(self.sources.run, run_ids[:_MOST_NAMED]))],
            "named_results": [each for each in results if each.id.startswith(text)],
        }

    def _conversation(self, query: Query) -> str:
        name = query.get("id", "")
        if not (turns := self.sources.turns(name)):
            raise UnknownReference(f"No run is a turn of the conversation {name!r}.")
        # A link names a turn by its run, and leads to the page that has it.
        at = next((at for at, turn in enumerate(turns) if turn.id == query.get("run")), 0)
        shown, pager = paged(turns, {"id": name, "page": query.get("page", str(at // PER_PAGE + 1))})
        if not (read := self.sources.read(shown)):
            raise UnknownReference(f"The files of the conversation {name!r} are gone, or cannot be read.")
        return _document(name, conversation_view(read, by_run(self.sources.results()), _LINKS, pager), "Runs")

    def _run(self, run: Run | None, otherwise: str) -> str:
        if run is None:
            raise UnknownReference(otherwise)
        turns, verdict = self.sources.turns(run.conversation), verdict_on(run, self.sources)
        return _document(run.name, run_view(run, self.sources.results(run.id), _LINKS, None, turns, verdict), "Runs")

    def _result(self, prefix: str) -> str:
        results = self.sources.results()
        fitting = {each.id: each for each in results if each.id.startswith(prefix.lower())}
        if not fitting:
            raise UnknownReference(f"No kept result has the id {prefix}.")
        summary = fitting[only_match(prefix, list(fitting), "result")]
        view = result_view(summary, open_data(summary), self.sources.run, _LINKS, results)
        return _document(summary.kind.capitalize(), view, "Results")


def _problem_page(title: str, message: str) -> str:
    return _document(title, render("problem", title=title, message=message))


def _document(title: str, view: Markup, tab: str | None = None, query: str = "") -> str:
    tabs = [Tab(label, href, label == tab) for label, href in (("Runs", "/"), ("Results", "/results"))]
    return document(title, [view], tabs, served=True, query=query)


class Viewer(ThreadingHTTPServer):
    def __init__(self, site: Site, port: int) -> None:
        super().__init__(("127.0.0.1", port), _PageHandler)
        self.site = site
        self.url = f"http://127.0.0.1:{self.server_port}"

    def handle_error(self, *_: Any) -> None:
        _LOG.debug("A connection to the viewer broke.", exc_info=True)


def open_viewer(site: Site, port: int | None = None) -> Viewer:
    """Open the server on a port: by default the usual one, so that links last, or else any that is free."""
    try:
        return Viewer(site, USUAL_PORT if port is None else port)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return open_viewer(site, 0)
        raise BadOption(f"Port {port or USUAL_PORT} cannot be used: {error.strerror}. Try --port 0.") from error


class _PageHandler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 30

    def do_GET(self) -> None:
        hosts = self.headers.get_all("Host") or []
        if len(hosts) != 1 or not _OWN_HOST.fullmatch(hosts[0]):
            return self._send(
                HTTPStatus.FORBIDDEN, "This viewer answers only as localhost or 127.0.0.1.\n", "text/plain"
            )
        path, _, query = self.path.partition("?")
        try:
            page = self.server.site.page([unquote(part) for part in path.split("/") if part], dict(parse_qsl(query)))
        except UnknownReference as error:
            return self._send(HTTPStatus.NOT_FOUND, _problem_page("Not found", str(error)))
        except RuntapeError as error:
            return self._send(HTTPStatus.UNPROCESSABLE_ENTITY, _problem_page("This cannot be shown", str(error)))
        except Exception:
            _LOG.exception("The viewer could not show %r.", path)
            page = _problem_page("This cannot be shown", "The viewer failed. The terminal that runs it says how.")
            return self._send(HTTPStatus.INTERNAL_SERVER_ERROR, page)
        return self._send(HTTPStatus.OK, page)

    def _refuse(self) -> None:
        self._send(HTTPStatus.METHOD_NOT_ALLOWED, "This viewer only reads.\n", "text/plain", Allow="GET, HEAD")

    do_HEAD = do_GET
    do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _refuse

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/html", **more: str) -> None:
        body = text.encode()
        self.send_response(status)
        own = {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        own["Content-Security-Policy"] = f"{policy(True)}; frame-ancestors 'none'"
        for name, value in (_HEADERS | own | more).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass
