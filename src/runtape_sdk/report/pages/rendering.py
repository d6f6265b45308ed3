"""Fills in the templates, and makes their links. What they print is escaped, with control characters spelt out."""

import base64
import hashlib
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cache
from importlib import resources
from pathlib import PureWindowsPath
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup

from runtape_sdk.core.data import compact, one_line, path_text, shorten
from runtape_sdk.core.reply import brief_arguments
from runtape_sdk.core.selection import value_text
from runtape_sdk.core.version import __version__
from runtape_sdk.report.pages.commands import command_for
from runtape_sdk.report.pages.content import as_json, laid_out, without_blobs
from runtape_sdk.report.terminal import STOPS, bill_text, counted, visible
from runtape_sdk.store import names

_STYLE, _SCRIPT = ("viewer.css",), ("viewer.js", "find.js")
_LONGEST_GIST = 120
_TONES = {
    "good": "ok holds patched passed no_divergence sound",
    "bad": "error cause fails breaks_task failed branch flawed",
    "unsure": "unfinished inconclusive not_reproduced unknown lead drift unaligned not_reached",
}


class Tab(NamedTuple):
    label: str
    href: str
    current: bool = False


class Pager(NamedTuple):
    total: int
    number: int = 1
    pages: int = 1
    before: str | None = None
    after: str | None = None


def render(template: str, **values: Any) -> Markup:
    return Markup(_environment().get_template(f"{template}.html").render(values))


def document(title: str, views: Sequence[Markup], tabs: Sequence[Tab], served: bool = False, query: str = "") -> str:
    assets = {"style": Markup(_asset(_STYLE)), "script": Markup(_asset(_SCRIPT)), "policy": policy(served)}
    return visible(render("page", title=title, views=views, tabs=tabs, served=served, query=query, **assets))


@cache
def policy(served: bool) -> str:
    """The content security policy: only the page's own style and script apply, so stray markup can do nothing."""
    style, script = (
        base64.b64encode(hashlib.sha256(_asset(names).encode()).digest()).decode() for names in (_STYLE, _SCRIPT)
    )
    forms = "'self'" if served else "'none'"
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src data:; "
        f"base-uri 'none'; form-action {forms}"
    )


@cache
def _asset(names: tuple[str, ...]) -> str:
    return "\n".join(resources.files(__package__).joinpath(name).read_text(encoding="utf-8") for name in names)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"version": __version__, "stops": STOPS, "command_for": command_for}
    environment.filters |= {
        "as_json": as_json,
        "bill": bill_text,
        "brief_arguments": brief_arguments,
        "compact": compact,
        "counted": counted,
        "duration": _duration,
        "file_name": lambda path: PureWindowsPath(path).name,  # which takes both kinds of slash
        "gist": lambda value: shorten(" ".join(value_text(without_blobs(value))[:2000].split()), _LONGEST_GIST),
        "laid_out": lambda value: laid_out(without_blobs(value)),
        "node": lambda step: step.attributes.get(names.NODE),
        "number": "{:,.0f}".format,
        "path_text": path_text,
        "percent": _percent,
        "shorten": lambda value, limit: shorten(one_line(str(value)), limit),
        "tone": lambda word: next((tone for tone, words in _TONES.items() if word in words.split()), "plain"),
        "value_text": value_text,
        "when": _when,
    }
    return environment


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.095 or 0.995 <= share < 1 else f"{share:.0%}"


def _duration(nanoseconds: int) -> str:
    seconds = nanoseconds / 1e9
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def _when(nanoseconds: int) -> str:
    """A time as text. It is empty for a log from elsewhere that has no times, or times that are no date."""
    if not 10**17 < nanoseconds < 2**63:
        return ""
    return f"{datetime.fromtimestamp(nanoseconds / 1e9).astimezone():%Y-%m-%d %H:%M:%S %Z}"


class Links:
    """Makes links to the server's pages. None stands for what cannot be reached, and is shown without a link."""

    served = True

    def run(self, run_id: str, span_id: str | None = None) -> str | None:
        return f"/runs/{_quoted(run_id)}" + (f"#{self.anchor(run_id, span_id)}" if span_id else "")

    def result(self, result_id: str) -> str | None:
        return f"/results/{result_id}"

    def tape(self, path: str | None) -> str | None:
        return f"/tapes/{_quoted(path)}" if path else None

    def conversation(self, name: str, run_id: str | None = None) -> str | None:
        """The conversation's page, at the turn of a run if one is given."""
        turn = f"&{urlencode({'run': run_id})}#turn-{self.anchor(run_id)}" if run_id else ""
        return f"/conversation?id={_quoted(name)}{turn}"

    def conversation_anchor(self, name: str) -> str:
        return f"conversation-{_quoted(name)}"

    def anchor(self, run_id: str, span_id: str | None = None) -> str:
        return f"step-{_quoted(span_id)}" if span_id else f"run-{_quoted(run_id)}"


class FileLinks(Links):
    """Makes links to the other parts of a page that is one file."""

    served = False

    def __init__(
        self,
        run_ids: Collection[str],
        result_ids: Collection[str],
        conversations: Collection[str],
        tapes: Mapping[str | None, str],
    ) -> None:
        """`tapes` has the id of each of a suite's runs, by its path."""
        self._run_ids, self._result_ids, self._conversations, self._tapes = run_ids, result_ids, conversations, tapes

    def run(self, run_id: str, span_id: str | None = None) -> str | None:
        return f"#{self.anchor(run_id, span_id)}" if run_id in self._run_ids else None

    def result(self, result_id: str) -> str | None:
        return f"#result-{result_id}" if result_id in self._result_ids else None

    def tape(self, path: str | None) -> str | None:
        return self.run(self._tapes[path]) if path in self._tapes else None

    def conversation(self, name: str, run_id: str | None = None) -> str | None:
        anchor = f"turn-{self.anchor(run_id)}" if run_id else self.conversation_anchor(name)
        return f"#{anchor}" if name in self._conversations else None

    def anchor(self, run_id: str, span_id: str | None = None) -> str:
        """An anchor that names the run too, since a resumed run shares span ids with its origin."""
        return super().anchor(run_id) + (f"-{super().anchor(run_id, span_id)}" if span_id else "")


def _quoted(text: str) -> str:
    return quote(text, safe="", errors="backslashreplace")
