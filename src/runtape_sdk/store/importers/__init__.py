"""Reads runs from any file that we know the format of."""

from pathlib import Path

from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.run import Run
from runtape_sdk.store.documents import read_documents
from runtape_sdk.store.importers.conversations import read_conversations
from runtape_sdk.store.importers.supplied import Supplied
from runtape_sdk.store.native import is_native, read_native

__all__ = ["Supplied", "read_file"]


def read_file(path: Path, supplied: Supplied | None = None) -> list[Run]:
    documents, problems = read_documents(path)
    if any(is_native(document.value) for document in documents):
        runs = read_native(documents, path, problems)
    else:
        runs = read_conversations(documents, path, problems, supplied or Supplied())
    if runs:
        return runs
    if problems:
        raise UnreadableFile(f"{path} holds no run that can be read: {problems[0]}.")
    what = "holds JSON, but no run" if documents else "is empty"
    raise UnreadableFile(f"{path} {what}. Known formats: runtape-sdk run files and OpenAI message lists.")
