"""Records the documents that LangChain's and LlamaIndex's retrievers find."""

import inspect
from collections.abc import Callable
from typing import Any

from runtape_integrations.values import Arguments, Json, Wrapper
from runtape_sdk import retrieved
from runtape_sdk.integrations import LogErrors, Seam, current_run

_SEARCHES = (
    "similarity_search",
    "similarity_search_with_score",
    "similarity_search_by_vector",
    "max_marginal_relevance_search",
)


def _marking(mark: Callable[[Any], None]) -> Wrapper:
    def marked(found: Any) -> Any:
        with LogErrors("reading retrieved documents"):
            for each in found if isinstance(found, list | tuple) else ():
                mark(each)
        return found

    async def when_ready(pending: Any) -> Any:
        return marked(await pending)

    def wrapper(wrapped: Any, _instance: Any, args: Arguments, kwargs: Json) -> Any:
        found = wrapped(*args, **kwargs)
        if current_run() is None:
            return found
        return when_ready(found) if inspect.iscoroutine(found) else marked(found)

    return wrapper


def _mark_document(found: Any) -> None:
    document = found[0] if isinstance(found, tuple) else found  # with its score
    if isinstance(metadata := getattr(document, "metadata", None), dict):
        file = metadata.get("source") or metadata.get("file_path")
        if (name := document.id or metadata.get("id") or file) is not None:
            retrieved(name, document.page_content, file=file)


def _mark_node(found: Any) -> None:
    """A node is a chunk with a random id, so it is named by the document that it was cut from."""
    node = found.node
    retrieved(node.ref_doc_id or node.node_id, node.get_content(), file=node.metadata.get("file_path"))


_DOCUMENTS = _marking(_mark_document)
LANGCHAIN_SEAMS = [
    Seam(
        "langchain_core.retrievers", "BaseRetriever", _DOCUMENTS, "LangChain retrievals", methods=("invoke", "ainvoke")
    ),
    Seam(
        "langchain_core.vectorstores.base",
        "VectorStore",
        _DOCUMENTS,
        "searches of LangChain vector stores",
        methods=(*_SEARCHES, *(f"a{name}" for name in _SEARCHES)),
    ),
]
LLAMA_INDEX_SEAMS = [
    Seam("llama_index.core.base.base_retriever", f"BaseRetriever.{name}", _marking(_mark_node), "LlamaIndex retrievals")
    for name in ("retrieve", "aretrieve")
]
