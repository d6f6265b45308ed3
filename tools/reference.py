"""Writes docs/api.md and docs/cli.md from the signatures, docstrings and help texts: python -m tools.reference"""

import dataclasses
import enum
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import griffe
import typer.main
from markdown.extensions.toc import slugify
from pydantic import BaseModel

import runtape_sdk
from runtape_sdk import cli, interventions, pytest_plugin
from runtape_sdk.api.base import Result
from tests.support import surface
from tests.support.paths import PROJECT

NOTICE = "<!-- Generated from the code by `python -m tools.reference`. Edit the docstrings and help texts instead. -->"

# Each section's title, its pages in the manual, and its names. A public module stands for all its names that are left.
SECTIONS = {
    "A bad call": (
        "bad-call ablation fixes regression",
        "replay Replay called never_called Check Report Cause Piece NeededInput Samples Fixes Candidate",
    ),
    "A wrong answer": ("wrong-answer ablation", "says answered judged retrieved TextSource"),
    "A change before it ships": (
        "change compare",
        "compare CompareReport ChangeGroup ChangedDecision Blame RequestChange",
    ),
    "Many failures": ("many-failures triage", "triage Triage Group TriagedRun"),
    "Recording": ("recording", "trace tool LiveRun redact personal_data runtape_sdk.otlp"),
    "Stored runs": (
        "recording importing",
        "load runs label Run Step Reply ToolCall Usage Endpoint RunLabel grep GrepReport Trail prune PruneReport",
    ),
    "Cost and evidence": ("cost providers statistics", "Budget Bill StopReason gateway Rate Evidence"),
    "Resuming a run": ("resume", "ResumedRun runtape_sdk.interventions"),
    "Good runs against bad": ("diff", "diff Diff Divergence"),
    "Minimal patches": ("patches", "PatchReport Patch Environment runtape_sdk.patching"),
    "Regression tests": ("regression", "rerun runtape_sdk.regression"),
    "Suites": ("suites", "run_suite Task runtape_sdk.suites TaskResult"),
    "Graders and reproductions": ("audit repro", "audit Audit reproduce runtape_sdk.graders"),
    "Guards and recovery": ("guards recovery", "Policy recover unfinished GuardError runtape_sdk.guards"),
    "Kept results and pages": ("viewer", "results load_result KeptResult ResultSummary view Page"),
    "Background jobs": ("repro", "start_command start_call runtape_sdk.jobs"),
    "Stand-in models": ("quickstart", "runtape_sdk.testing"),
    "Writing an integration": ("integrations", "Integration Seam call_tool declare_tools runtape_sdk.integrations"),
    "Errors and the version": ("", "RuntapeError runtape_sdk"),
}


@functools.cache
def _parsed(module):
    file = Path(sys.modules[module].__file__)
    return griffe.visit(module.rpartition(".")[2], file, file.read_text(encoding="utf-8"))


def _docstring(value, member=None):
    """The docstring in the source of a function, a class, or a class's member, which may be an attribute."""
    for holder in value.__mro__ if member else [value]:
        if holder.__module__.startswith("runtape_sdk"):
            found = _parsed(holder.__module__)[holder.__qualname__]
            if (found := found.members.get(member) if member else found) and found.docstring:
                return found.docstring.value
    return ""


def _prose(docstring):
    """A docstring as Markdown, in which a section such as `Args:` is a list."""
    for section in griffe.Docstring(docstring).parse("google", warnings=False):
        if isinstance(section.value, str):
            yield section.value
            continue
        names = (getattr(each, "name", None) or each.annotation for each in section.value)
        yield f"{'Arguments' if section.kind.value == 'parameters' else section.kind.value.capitalize()}:"
        yield "\n".join(
            _item(f"`{name}`" if name else "", each.description)
            for name, each in zip(names, section.value, strict=True)
        )


def _item(label, text):
    """A list item. A list in its text stays a list."""
    lines = (" ".join(part.split()) for part in re.split(r"\n+(?=- )", text))
    return "- " + ": ".join(filter(None, [label, "\n    ".join(lines)]))


def _link(text, heading):
    return f"[`{text}`](#{slugify(heading, '-')})"


def _page_link(page):
    heading = (PROJECT / "docs" / f"{page}.md").read_text(encoding="utf-8").partition("\n")[0]
    return f"[{heading.removeprefix('# ')}]({page}.md)"


def _constructor(cls):
    """The signature of a class that users make. That of a pydantic model is its fields, by keyword."""
    if cls.__name__ not in (*interventions.__all__, "Budget", "Policy"):
        return surface.constructor(cls)
    fields = {name: field for name, field in cls.model_fields.items() if name != "kind" or field.is_required()}
    words = [
        name if field.is_required() else f"{name}={field.get_default(call_default_factory=True)!r}"
        for name, field in fields.items()
    ]
    words.insert(int("kind" in fields), "*")  # a Fault's kind comes first, without a keyword
    return f"({', '.join(words)})"


def _call(start, signature):
    """A signature in a code block, wrapped between its arguments."""
    line = start + signature
    if len(line) > 80:
        arguments = textwrap.fill(signature[1:-1], 80, initial_indent="    ", subsequent_indent="    ")
        line = f"{start}(\n{arguments}\n)"
    return f"```py\n{line}\n```"


class ApiPage:
    def __init__(self):
        self._homes = {}
        for module in surface.public_modules():
            for name in module.__all__:
                self._homes.setdefault(name, []).append(module)
        self._values = {name: getattr(modules[0], name) for name, modules in self._homes.items()}
        self._classes = {value for value in self._values.values() if inspect.isclass(value)}
        self._unnamed = []

    def blocks(self):
        yield from ("# API reference", inspect.getdoc(runtape_sdk).partition("\n\n")[2])
        placed = {name for _, names in SECTIONS.values() for name in names.split()}
        for title, (pages, listed) in SECTIONS.items():
            names = []
            for entry in listed.split():
                left = (name for name, modules in self._homes.items() if modules[0].__name__ == entry)
                names += [entry] if entry in self._homes else [name for name in left if name not in placed]
            names = [name for name in names if name.removesuffix("_async") == name]
            yield f"## {title}"
            yield " · ".join(_link(name, self._heading(name)) for name in names)
            if pages:
                yield "In the manual: " + ", ".join(map(_page_link, pages.split())) + "."
            for name in names:
                yield from self._entry(name)
        yield "## Data inside results"
        yield "The fields of these classes are promised. Their names are not, and cannot be imported."
        for cls in self._unnamed:
            yield from (f"### class {cls.__name__}", *_prose(_docstring(cls)), *self._members(cls))

    def _heading(self, name):
        value = self._values[name]
        return f"class {name}" if inspect.isclass(value) else f"{name}()" if callable(value) else f"`{name}`"

    def _entry(self, name):
        value, (home, *others) = self._values[name], self._homes[name]
        path = f"{'runtape' if home is runtape_sdk else home.__name__}.{name}"
        yield f"### {self._heading(name)}"
        if inspect.isclass(value):
            yield _call(path, _constructor(value))
            yield from _prose(_docstring(value))
            bases = [base for base in value.__mro__[1:] if base in self._classes or base in (ValueError, LookupError)]
            notes = [f"It is a subclass of {' and '.join(map(self._type, bases))}."] * bool(bases)
            yield " ".join(notes + [f"It is also in `{other.__name__}`." for other in others])
            yield from self._members(value)
        elif callable(value):
            yield from self._function(path, value, _docstring(value), self._values)
        else:
            yield from (_call(path, ""), "The installed version of runtape-sdk, as a string.")

    def _function(self, path, function, docstring, siblings):
        yield _call("await " * inspect.iscoroutinefunction(function) + path, surface.signature(function))
        yield from _prose(docstring)
        returned, twin = self._type(self._returned(function)), f"{path.rpartition('.')[2]}_async"
        notes = [f"Returns: {returned}."] * ("](#" in returned)
        yield " ".join(notes + [f"In async code, await `{twin}`."] * (twin in siblings))

    def _members(self, cls):
        if issubclass(cls, enum.Enum):
            yield "Members:"
            yield "\n".join(_item(f"`{each.name}` = `{each.value!r}`", _docstring(cls, each.name)) for each in cls)
            return
        # A handle has the fields of its data, so they are listed as its own.
        data = (
            [each for each in get_args(surface.data_of(cls)) if inspect.isclass(each)]
            if issubclass(cls, Result)
            else []
        )
        inherited = {name for base in cls.__mro__[1:] if base in self._classes for name in surface.all_names(base)}
        owners = {name: owner for owner in (*data, cls) for name in self._declared(owner) if name not in inherited}
        owners |= dict.fromkeys(surface.LISTED_TWICE.get(cls.__name__, ()), *data)
        fields, methods = [], []
        for name, owner in owners.items():
            if issubclass(cls, Result) and name in ("data", "result_id"):
                continue  # the conventions describe these once
            function, docstring = surface.members(owner).get(name), _docstring(owner, name)
            if not function:
                kind = self._type(self._annotation(owner, name))
                fields.append(_item(f"`{name}`" + f" ({kind})" * bool(kind), docstring))
            elif not name.startswith("_") and not name.endswith("_async"):
                path = f"{cls.__name__}.{name}"
                methods += [f"#### {path}()", *self._function(path, function, docstring, owners)]
        yield from ["Attributes:", "\n".join(fields)] * bool(fields) + methods

    @staticmethod
    def _declared(cls):
        """A class's promised members, in the order of its source."""
        promised = surface.all_names(cls) - set(surface.NOT_PROMISED.get(cls.__name__, ()))
        own = (base for base in reversed(cls.__mro__) if base.__module__.startswith("runtape_sdk"))
        written = [name for base in own for name in _parsed(base.__module__)[base.__qualname__].members]
        return [name for name in dict.fromkeys([*written, *sorted(promised)]) if name in promised]

    def _annotation(self, cls, name):
        if isinstance(found := inspect.getattr_static(cls, name, None), property):
            return self._returned(found.fget)
        if issubclass(cls, BaseModel) and name in cls.model_fields:
            return cls.model_fields[name].annotation
        if dataclasses.is_dataclass(cls):
            return next((field.type for field in dataclasses.fields(cls) if field.name == name), None)
        return None

    def _returned(self, function):
        written = inspect.unwrap(function).__annotations__.get("return")
        return self._values.get(written) if isinstance(written, str) else written

    def _type(self, annotation):
        """A type in words, with links to the classes on this page. It is empty for one that says nothing."""
        origin, inner = get_origin(annotation), get_args(annotation)
        if origin is Literal:
            return ", ".join(f'`"{word}"`' for word in inner)
        if origin is Annotated:
            return self._type(inner[0])
        if origin in (Union, UnionType):
            parts = [self._type(each) for each in inner]
            return " or ".join(dict.fromkeys(parts)) if all(parts) else ""
        if origin is dict and all(parts := [self._type(each) for each in inner]):
            return f"dict from {parts[0]} to {parts[1]}"
        if origin in (list, tuple, set, frozenset, Sequence) and (len(inner) == 1 or inner[1] is ...):
            return " of ".join(filter(None, [origin.__name__, self._type(inner[0])]))
        cls = origin or annotation
        if cls is NoneType:
            return "None"
        if not inspect.isclass(cls) or cls in (Any, object, Callable):
            return ""
        if issubclass(cls, BaseModel | enum.Enum) and cls is not BaseModel and cls not in self._classes:
            if handle := self._handle_of(cls):
                return f"the data of a {self._type(handle)}"
            self._classes.add(cls)
            self._unnamed.append(cls)
        return _link(cls.__name__, f"class {cls.__name__}") if cls in self._classes else cls.__name__

    def _handle_of(self, data):
        handles = (cls for cls in self._classes if issubclass(cls, Result))
        return next((cls for cls in handles if get_args(surface.data_of(cls)) == (data,)), None)


def _plain(text):
    """Help text as Markdown, in which a flag is code and nothing else is markup."""
    parts = re.split(r"(`[^`]*`|(?<![\w-])--[a-z][a-z-]*)", inspect.cleandoc(text or ""))
    escaped = (f"`{part.strip('`')}`" if i % 2 else re.sub(r"([*<|])", r"\\\1", part) for i, part in enumerate(parts))
    return "".join(escaped)


def _help(text):
    for paragraph in inspect.cleandoc(text).split("\n\n"):
        # click leaves a paragraph that starts with \b as it is.
        yield f"```text{paragraph[1:]}\n```" if paragraph.startswith("\b") else _plain(paragraph)


def _flag_row(flag):
    words, text = flag.metavar or flag.name.upper(), _plain(flag.help)
    if flag.param_type_name == "option":
        words = ", ".join([*flag.opts, *flag.secondary_opts]) + ("" if flag.is_flag else f" {words}")
        text += " Required." * flag.required + " Can be repeated." * flag.multiple
    if flag.default:
        text += f" Default: `{flag.opts[0] if flag.default is True else flag.default}`."
    return _item(f"`{words}`", text)


def cli_blocks():
    root = typer.main.get_command(cli.build_app())
    yield from ("# Command line", *_help(root.help), *_help(root.epilog))
    for heading, commands in cli.SECTIONS.items():
        yield f"## {heading}"
        for name in commands:
            command, panels = root.commands[name], {}
            arguments = [each for each in command.params if each.param_type_name == "argument"]
            for each in (*arguments, *(each for each in command.params if each not in arguments)):
                panel = "Arguments" if each in arguments else each.rich_help_panel or "Options"
                panels.setdefault(panel, []).append(_flag_row(each))
            usage = " ".join(["runtape-sdk", name, *command.collect_usage_pieces(None)])
            yield from (f"### {name}", f"```text\n{usage}\n```", *_help(command.help))
            for panel, rows in panels.items():
                yield from (f"**{_plain(panel)}**", "\n".join(rows))
    rows = []

    def add(flag, **options):
        rows.append(_item(f"`{flag} {options.get('metavar', '')}".strip() + "`", options["help"]))

    pytest_plugin.pytest_addoption(SimpleNamespace(getgroup=lambda *_: SimpleNamespace(addoption=add)))
    yield from ("## Options of pytest", "These apply to [regression tests](regression.md).", "\n".join(rows))
    yield inspect.getdoc(cli).partition("\n\n")[2]


def pages():
    """The text of each page, by its file."""
    blocks = {"api.md": ApiPage().blocks(), "cli.md": cli_blocks()}
    return {PROJECT / "docs" / name: "\n\n".join([NOTICE, *filter(None, it)]) + "\n" for name, it in blocks.items()}


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
