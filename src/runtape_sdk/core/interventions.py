"""Changes to a model request, as data that can be stored."""

from typing import Annotated, Any, Literal

from pydantic import Field

from runtape_sdk.core.data import Frozen


class TextSource(Frozen):
    """Where a piece's text came from: a line of a file in the user's project, a retrieved document, or both.

    Python, Markdown, text, template, JSON, YAML, TOML, HTML, XML and CSV files of up to 1 MiB are searched. A sentence
    is found across wrapped lines, escapes and joined string literals, and in a template. Hidden files, virtual
    environments, `node_modules`, `build`, `dist` and logs of model calls are skipped, and so are the subfolders of a
    home folder. No file is named in a project of more than 20,000 entries or 64 MiB of such text.
    """

    file: str | None = None
    """The file, relative to the working directory of the diagnosis."""
    line: int | None = None
    document: str | None = None
    """The id under which it was retrieved."""

    def __str__(self) -> str:
        if self.file is None:
            return self.document or ""
        adds_nothing = self.document is None or f"/{self.file}".endswith(f"/{self.document}")
        return f"{self.file}:{self.line}" + ("" if adds_nothing else f" ({self.document})")


class Piece(Frozen):
    """A part of a request: a message, a field, a paragraph or a sentence."""

    text: str
    kind: str
    role: str
    """Whose text it is: system, user, assistant, arguments, result or description."""
    trail: tuple[str, ...]
    """Its place in words, such as the tool result, the field, the paragraph and the sentence."""
    path: str
    """The JSON path of the string that holds it."""
    start: int
    """Where the piece begins in that string."""
    end: int
    """Where it ends."""
    before: str = Field(default="", repr=False)
    """The text just before it, which a report shows as context."""
    after: str = Field(default="", repr=False)
    """The text just after it."""
    source: TextSource | None = None
    """Where the text came from. It is None if that is not known, or if several places fit equally well."""

    @property
    def id(self) -> str:
        """The id by which `Remove` and `Replace` name it."""
        return f"{self.path}@{self.start}:{self.end}"

    def __eq__(self, other: object) -> bool:
        """Two pieces are equal whatever is known of their sources, which changes with the project's files."""
        return isinstance(other, Piece) and vars(self) | {"source": None} == vars(other) | {"source": None}

    def __hash__(self) -> int:
        return hash((self.text, self.path, self.start, self.end))

    def __str__(self) -> str:
        return self.text


class Remove(Frozen):
    """Remove pieces from each request that holds their text."""

    kind: Literal["remove"] = "remove"
    pieces: tuple[str, ...]
    """The ids of the pieces."""


class Replace(Frozen):
    """Replace the text of one piece, given by its id."""

    kind: Literal["replace"] = "replace"
    piece: str
    text: str


class AddRule(Frozen):
    """Append a rule to the system prompt."""

    kind: Literal["add_rule"] = "add_rule"
    text: str


class SetOption(Frozen):
    """Set a setting such as `model`, wherever the format has it, or any top-level field. None takes it out."""

    kind: Literal["set_option"] = "set_option"
    name: str
    value: Any = None


RequestEdit = Annotated[Remove | Replace | AddRule | SetOption, Field(discriminator="kind")]
