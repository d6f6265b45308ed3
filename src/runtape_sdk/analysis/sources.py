"""Says where a piece of a request came from: a file of the user's project, or a document that was retrieved."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import PrivateAttr, SerializerFunctionWrapHandler, model_serializer

from runtape_sdk.analysis.turns import earlier_turns, text_in
from runtape_sdk.core.data import one_line
from runtape_sdk.core.interventions import Piece, TextSource
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store import names
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.store.project import Place, Project, Quotation, clear_best
from runtape_sdk.wire.splitting import split_prose

PROMPT_ROLES = ("system", "description")
"""The roles of the text that the agent's owner writes."""
_NO_TEXT = ("attachment", "tool order", "enum value")
_SHORTEST = 12  # a shorter text is in many documents by chance


class RetrievedText(NamedTuple):
    id: str
    text: str
    file: str | None


def retrieved_in(run: Run) -> Iterator[RetrievedText]:
    return (found for step in run.steps for found in retrieved_by(step))


def retrieved_by(step: Step) -> Iterator[RetrievedText]:
    for stored in step.attributes.get(names.RETRIEVED, ()):
        try:
            found = json.loads(stored)
            yield RetrievedText(str(found["id"]), one_line(found["text"]), str(found.get("file") or "") or None)
        except MALFORMED:
            continue


class _UnlocatedPiece(Piece):
    """A piece that looks for its source when that is first read, since the search reads the project's files."""

    _find: Callable[[Piece], TextSource | None] | None = PrivateAttr(None)

    def _locate(self) -> None:
        if (find := self._find) and vars(self)["source"] is None:
            vars(self)["source"], self._find = find(self), None

    def __getattribute__(self, name: str) -> Any:
        if name == "source":
            self._locate()
        return super().__getattribute__(name)

    @model_serializer(mode="wrap")
    def _with_source(self, dump: SerializerFunctionWrapHandler) -> Any:
        self._locate()
        return dump(self)

    def __repr_name__(self) -> str:
        return Piece.__name__


class SourceFinder:
    """Finds the sources of the pieces of one run's requests. Where two places fit as well, it names neither."""

    def __init__(self, run: Run) -> None:
        self._run, self.project = run, Project(without=[run.path] if run.path else [])

    def located(self, pieces: Sequence[Piece]) -> tuple[Piece, ...]:
        return tuple(piece.model_copy(update={"source": self.of(piece)}) for piece in pieces)

    def located_on_demand(self, piece: Piece) -> Piece:
        later = _UnlocatedPiece(**vars(piece))
        later._find = self.of
        return later

    def of(self, piece: Piece) -> TextSource | None:
        document, place = self._find(piece)
        if document is None and place is None:
            return None
        return TextSource(
            file=place and self.project.name_of(place.file),
            line=place and place.line,
            document=document and document.id,
        )

    def place_of(self, piece: Piece) -> Place | None:
        return self._find(piece)[1]

    def _find(self, piece: Piece) -> tuple[RetrievedText | None, Place | None]:
        quotation, is_prompt = Quotation(one_line(piece.text), piece.before, piece.after), piece.role in PROMPT_ROLES
        if piece.kind in _NO_TEXT or piece.role == "arguments" or not quotation.text:
            return None, None
        if piece.role in ("user", "assistant") and quotation.text in self._said[piece.role]:
            return None, None
        holders = [] if piece.role in ("assistant", "description") else self._documents_holding(quotation)
        if (document := clear_best(holders)) is None:
            return None, None if holders else self.project.find(quotation, is_prompt=is_prompt)
        # In the request a document stands among others, but in its file it has its own surroundings.
        before, found, after = document.text.partition(quotation.text)
        quotation = Quotation(found, before[-200:], after[:200]) if found else quotation
        return document, self.project.find(quotation, is_prompt=False, named=document.file or document.id)

    def _documents_holding(self, quotation: Quotation) -> list[tuple[int, RetrievedText]]:
        text, best = quotation.text, dict[str, tuple[int, RetrievedText]]()
        for document in self._documents:
            if (start := document.text.find(text)) >= 0:
                score = len(text) + quotation.fit(document.text, start, start + len(text))
            else:  # an agent writes a label such as "[1]" or "Content:" before a document's first sentence
                score = max((len(edge) for edge in self._edges[document] if edge in text), default=0)
                score = score if 2 * score >= len(text) else 0
            if score >= _SHORTEST and score > best.get(document.id, (0,))[0]:
                best[document.id] = score, document
        return list(best.values())

    @cached_property
    def _turns(self) -> list[Run]:
        return [*earlier_turns(self._run), self._run]

    @cached_property
    def _documents(self) -> list[RetrievedText]:
        return list(dict.fromkeys(document for turn in self._turns for document in retrieved_in(turn)))

    @cached_property
    def _edges(self) -> dict[RetrievedText, list[str]]:
        """Each document's first and last sentence."""
        trees = {document: split_prose(document.text) for document in self._documents}
        leaves = {key: [n.text for n in tree.walk() if not n.children] if tree else [] for key, tree in trees.items()}
        return {document: sentences[:1] + sentences[-1:] for document, sentences in leaves.items()}

    @cached_property
    def _said(self) -> dict[str, str]:
        """What the user and the model said themselves. A file that has the same words is not where they came from."""
        replies = (step.reply.text for turn in self._turns for step in turn.steps if step.reply)
        return {
            "user": text_in([turn.steps[0].arguments for turn in self._turns]),
            "assistant": one_line(" ".join(replies)),
        }
