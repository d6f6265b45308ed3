"""Finds the place in the user's project at which a text is written. The project is the working directory."""

import io
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain, islice, pairwise, takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar

from runtape_sdk.core.data import one_line
from runtape_sdk.store.folder import store_root
from runtape_sdk.store.literals import BREAK, FileText
from runtape_sdk.store.text import decode
from runtape_sdk.wire.splitting import split_prose

T = TypeVar("T")

PLACEHOLDER = re.compile(r"\{\{ ?[A-Za-z_][^{}]*\}\}|\$?\{(?!\{)(?:[\w(][^{}]*)?\}|\$[A-Za-z_]\w*|%(?:\(\w+\))?[sdr]")
"""A template's field, as f-strings, `str.format`, `%`, `string.Template`, Jinja and Mustache write one."""

_SUFFIXES = frozenset(
    ".py .md .mdx .txt .rst .json .yaml .yml .toml .html .xml .csv".split()  # noqa: SIM905
    + ".j2 .jinja .jinja2 .mustache .hbs .tmpl .tpl .prompt .prompty".split()  # noqa: SIM905
)
_NOT_THE_USERS = frozenset({"node_modules", "site-packages", "__pycache__", "build", "dist"})
_RECORDINGS = {
    ".json": re.compile(r'"(?:runtape[\w.-]*|resourceSpans|tool_calls|tool_use)"|"role": ?"assistant"'),
    ".html": re.compile('<meta name="generator" content="runtape-sdk '),
    ".py": re.compile(r"(?m)^# Reproduction format \d"),
}
"""A log of model calls, a written page or a reproduction script holds a run's sentences, and is the source of none."""
_MOST_ENTRIES, _MOST_BYTES, _LARGEST_FILE = 20_000, 2**26, 2**20
_WORD = re.compile(r"\w{3,}")
_RARE_PAIR = 11
"""Two words that are this long together are in few files by chance."""
_TELLING = 20
"""Fewer characters than this could be in a file by chance."""
_MARGIN = 8
"""One place is told from another only if this many more of the surrounding characters agree."""
_LEAST_FIXED = 0.4
"""The share of a text that a template must spell out. "Context: {documents}" is not where a document is written."""


class Quotation(NamedTuple):
    """A text as a request has it, with what stands on either side."""

    text: str
    before: str = ""
    after: str = ""

    def fit(self, flat: str, start: int, end: int) -> int:
        """How many of the surrounding characters agree with those around a place. So does the edge of a text."""
        before, after = one_line(self.before.removeprefix("…")), one_line(self.after.removesuffix("…"))
        left, right = flat[max(0, start - 2 * len(before) - 3) : start], flat[end : end + 2 * len(after) + 3]
        return _agreement(before[::-1], left[::-1]) + _agreement(after, right)


def _agreement(wanted: str, found: str) -> int:
    if not wanted:
        return _MARGIN if found.lstrip()[:1] in ("", BREAK) else 0
    pairs = zip(wanted, one_line(found.replace(BREAK, " ")), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def clear_best(scored: list[tuple[int, T]]) -> T | None:
    """The one with the highest score, or None if another comes close."""
    ranked = sorted(scored, key=lambda each: -each[0])
    return ranked[0][1] if ranked and all(ranked[0][0] - score >= _MARGIN for score, _ in ranked[1:]) else None


class ProjectFile:
    """A text file of the project. `raw` has its own line ends and byte-order mark."""

    def __init__(self, path: Path) -> None:
        self.path, data = path, path.read_bytes()
        text = decode(io.BytesIO(data))
        text.reconfigure(newline="")
        self.raw = ("\ufeff" if text.encoding == "utf-8-sig" else "") + text.read()
        self.is_utf8 = self.raw.encode(errors="replace") == data
        is_recording = (mark := _RECORDINGS.get(path.suffix.lower())) and mark.search(self.raw)
        self.words = frozenset(() if is_recording else _WORD.findall(re.sub(r"\\[nrt]", " ", self.raw)))

    @cached_property
    def content(self) -> FileText:
        return FileText(self.raw, self.path.suffix.lower())

    @cached_property
    def templates(self) -> list[tuple[int, int, list[str]]]:
        """Each sentence, line or paragraph that has a field: its offsets, and the fixed parts around its fields."""
        found = []
        for offset, text in self.content.texts():
            tree = split_prose(text) if PLACEHOLDER.search(text) or "{{" in text else None
            for node in tree.walk() if tree else ():
                parts = [re.sub(r"([{}%])\1", r"\1", part) for part in PLACEHOLDER.split(one_line(node.text))]
                if parts != [one_line(node.text)]:
                    found.append((offset + node.start, offset + node.end, parts))
        return found


class Place(NamedTuple):
    """Where a file has a text. The offsets are those of its `content`."""

    file: ProjectFile
    start: int
    end: int
    fixed: int
    """How many of the text's characters the file spells out. A template's fields give the rest."""

    @property
    def line(self) -> int:
        return self.file.content.line_of(self.start)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of a string literal, or of a file."""
        return Quotation("").fit(self.file.content.flat, self.start, self.end) == 2 * _MARGIN


def places_in(file: ProjectFile, text: str) -> list[Place]:
    """Every place at which a file has a text, letter for letter or as a template."""
    text = one_line(text)
    # A sentence is not the end of a longer word.
    pattern = r"(?<![A-Za-z0-9])" * text[0].isalnum() + re.escape(text) + r"(?![A-Za-z0-9])" * text[-1].isalnum()
    matches = re.finditer(pattern, file.content.flat) if text in file.content.flat else ()
    exact = [Place(file, *found.span(), len(text)) for found in matches]
    return exact or [
        Place(file, start, end, fixed)
        for start, end, parts in file.templates
        if (fixed := sum(map(len, parts))) >= _LEAST_FIXED * len(text) and _fills(text, parts)
    ]


def _fills(text: str, parts: list[str]) -> bool:
    if len(parts) == 1:
        return text == parts[0]
    at = len(parts[0])
    for part in parts[1:-1]:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text.startswith(parts[0]) and text.endswith(parts[-1]) and at <= len(text) - len(parts[-1])


def project_file(path: Path) -> ProjectFile:
    found = path.stat()
    return _read(path, found.st_mtime_ns, found.st_size)


@lru_cache(maxsize=4096)
def _read(path: Path, _changed_ns: int, _size: int) -> ProjectFile:
    return ProjectFile(path)


class Project:
    """The text files under the working directory, apart from hidden ones, installed packages and the store.

    A home folder, or one above it, holds much that is no part of any project, so its subfolders are left out.
    """

    def __init__(self, without: Collection[Path] = ()) -> None:
        self.root, self._without = Path.cwd(), {store_root(), *(path.absolute() for path in without)}
        self._is_above_projects = self.root.parent == self.root or _home().is_relative_to(self.root)
        self._holders: dict[str, list[ProjectFile]] = {}

    def name_of(self, file: ProjectFile) -> str:
        return file.path.relative_to(self.root).as_posix()

    @cached_property
    def files(self) -> list[ProjectFile]:
        """There are none if the folder is too large to read whole, since a place could then not be known as unique."""
        entries = list(islice(self._entries(self.root), _MOST_ENTRIES + 1))
        sizes = {}
        for entry in (entry for entry in entries if not entry.name.startswith(".")):
            with suppress(OSError):
                if entry.is_file(follow_symlinks=False) and (path := Path(entry)).suffix.lower() in _SUFFIXES:
                    sizes[path] = entry.stat().st_size
        paths = sorted(path for path, size in sizes.items() if size <= _LARGEST_FILE and path not in self._without)
        found = []
        for path in () if len(entries) > _MOST_ENTRIES or sum(sizes[path] for path in paths) > _MOST_BYTES else paths:
            with suppress(OSError):
                found.append(project_file(path))
        return found

    def _entries(self, folder: Path) -> Iterator[os.DirEntry[str]]:
        entries: list[os.DirEntry[str]] = []
        with suppress(OSError), os.scandir(folder) as listing:
            entries = list(islice(listing, _MOST_ENTRIES + 1))
        if folder != self.root and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
            return
        for entry in entries:
            yield entry
            is_passed_over = self._is_above_projects or entry.name.startswith(".") or entry.name in _NOT_THE_USERS
            if entry.is_dir(follow_symlinks=False) and not is_passed_over and Path(entry) not in self._without:
                yield from self._entries(Path(entry))

    def places(self, text: str) -> list[Place]:
        # Reading a file's literals is slow, so most files are ruled out by their words and their raw text.
        words = set(_WORD.findall(text))
        shared = Counter(chain.from_iterable(map(self._files_with, words)))
        likely = {file for file, count in shared.items() if count == len(words)}
        for pair in (pair for pair in map(" ".join, pairwise(text.split())) if len(pair) >= _RARE_PAIR):
            rarest = min(map(self._files_with, _WORD.findall(pair)), key=len, default=[])
            likely.update(file for file in rarest if shared[file] >= _LEAST_FIXED * len(words) and pair in file.raw)
        return [place for file in likely for place in places_in(file, text)]

    def _files_with(self, word: str) -> list[ProjectFile]:
        if word not in self._holders:
            self._holders[word] = [file for file in self.files if word in file.words]
        return self._holders[word]

    def find(self, quotation: Quotation, *, is_prompt: bool, named: str | None = None) -> Place | None:
        """The one place at which a text is written, or None if there is none or it cannot be told which.

        A prompt may be put together from many places, so a sentence of one need not have its surroundings with it.
        Any other text must. `named` is a file that the text is said to come from.
        """
        places = self.places(quotation.text)
        said = [place for place in places if named and place.file.path == Path(os.path.normpath(self.root / named))]
        scored = [(quotation.fit(p.file.content.flat, p.start, p.end), p) for p in said or places]
        if (place := clear_best(scored)) is None or said:
            return place
        fit = max(score for score, _ in scored)
        surroundings = len(one_line(quotation.before + quotation.after))
        is_apart = fit <= _MARGIN * 1.5 and surroundings >= _TELLING
        if is_apart and not (is_prompt and not _is_test(place.file.path.relative_to(self.root))):
            return None
        return place if place.fixed + fit >= _TELLING + _MARGIN or (is_prompt and place.is_whole) else None


def _home() -> Path:
    return Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 (never raises)


def _is_test(path: Path) -> bool:
    """A test quotes a sentence to look for it."""
    return path.stem.startswith("test_") or path.stem.endswith("_test") or "tests" in path.parts
