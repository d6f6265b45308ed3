"""Records the documents that an agent retrieves, so that a diagnosis can name the one that a sentence came from."""

from os import PathLike

from runtape_sdk.capture.own_errors import warn_once
from runtape_sdk.capture.recording import current_span
from runtape_sdk.core.data import compact
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.store import names


def retrieved(document: object, text: str, *, file: str | PathLike[str] | None = None) -> str:
    """Mark a text as the retrieved document with this id, and return the text. Outside a run it does nothing.

    A piece of the text then has the id as its `source`, in this turn and in later ones. `file` is the file of your
    project that the document was read from.

    LangChain's retrievers and vector stores, and LlamaIndex's retrievers, need no marking. A LangChain document is
    named by its `id`, or else by the `id` or `source` in its metadata, and a LlamaIndex node by its source document.
    """
    span = current_span()
    if span is None:
        return text
    if not isinstance(text, str):
        warn_once("retrieved", f"runtape.retrieved takes an id and then a string, not a {type(text).__name__}.")
        return text
    with span.log_errors("recording a retrieved document"):
        fields = {"id": document, "text": text} | ({"file": file} if file else {})
        span.append(names.RETRIEVED, compact({key: redact_text(str(value)) for key, value in fields.items()}))
    return text
