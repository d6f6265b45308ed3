"""LangChain and LangGraph: their tools, and the chat models that use neither vendor's client."""

import importlib
import sys
from typing import Any

from runtape_integrations import retrievers
from runtape_integrations.conversations import naming_conversation
from runtape_integrations.langchain.graphs import running_node, thread_id
from runtape_integrations.memory import routed
from runtape_integrations.values import Arguments, Wrapper
from runtape_sdk.integrations import DrivenModel, Integration, Seam, current_run


def _in_a_run(target: str, *leading: Any) -> Wrapper:
    """Our wrapper named `module.function`. Its module imports LangChain, so it is loaded at its first use in a run."""
    module, _, name = target.partition(".")

    def wrapper(wrapped: Any, instance: Any, args: Arguments, kwargs: dict[str, Any]) -> Any:
        if current_run() is None:
            return wrapped(*args, **kwargs)
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)(*leading, wrapped, instance, args, kwargs)

    return wrapper


def _drive(model: Any, format_name: str) -> DrivenModel | None:
    if "langchain_core.runnables" not in sys.modules:
        return None
    from runtape_integrations.langchain.model_objects import drive

    return drive(model, format_name)


def _memory_seam(module: str, base: str, taped: str, captures: str, methods: list[str]) -> Seam:
    """`taped` names our class as `module.Class`. Each method has an async twin."""
    ours, _, name = taped.partition(".")
    wrapper = routed(lambda: getattr(importlib.import_module(f"{__name__}.{ours}"), name))
    return Seam(module, base, wrapper, captures, methods=[*methods, *(f"a{method}" for method in methods)])


def _model_seam(method: str, wrapper: Wrapper) -> Seam:
    return Seam("langchain_core.language_models.chat_models", f"BaseChatModel.{method}", wrapper, "LangChain models")


_WAYS_IN = ("generate", "agenerate", "stream", "astream", "_iter_v2_events", "_aiter_v2_events")
_OF_A_SAVER = [
    *("get_tuple", "list", "get_transcript", "get_delta_channel_history", "get_next_version", "with_allowlist"),
    *("put", "put_writes", "delete_thread", "delete_for_runs", "copy_thread", "prune"),
]
_OF_A_STORE = ["get", "search", "list_namespaces", "put", "delete", "batch"]
_CACHED = ("_generate_with_cache", "_agenerate_with_cache")

INTEGRATION = Integration(
    name="langchain",
    drive=_drive,
    pauses=["langgraph.errors:GraphInterrupt"],
    node=running_node,
    seams=[
        *retrievers.LANGCHAIN_SEAMS,
        _memory_seam(
            "langgraph.checkpoint.base",
            "BaseCheckpointSaver",
            "checkpoints.Checkpoints",
            "graphs' checkpoints",
            _OF_A_SAVER,
        ),
        _memory_seam("langgraph.store.base", "BaseStore", "stores.StoreReads", "graphs' stores", _OF_A_STORE),
        *(
            Seam("langchain_core.tools.base", f"BaseTool.{method}", _in_a_run(f"tools.{method}"), "LangChain tools")
            for method in ("run", "arun")
        ),
        *(_model_seam(method, _in_a_run("chat_models.model_used")) for method in _WAYS_IN),
        *(_model_seam(method, _in_a_run("chat_models.past_the_cache", method)) for method in _CACHED),
        *(
            Seam("langgraph.pregel", f"Pregel.{method}", _in_a_run("declarations.graph_started"), "graphs' tool lists")
            for method in ("stream", "astream")
        ),
        *(
            Seam("langgraph.pregel", f"Pregel.{method}", naming_conversation(thread_id), "LangGraph threads")
            for method in ("stream", "astream")
        ),
        Seam(
            "langchain.agents.middleware.types",
            "ModelRequest.__init__",
            _in_a_run("declarations.agent_request_made"),
            "create_agent's tool lists",
        ),
    ],
)
