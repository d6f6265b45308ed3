"""LangChain and LangGraph: their tools, and the chat models that use neither vendor's client."""

import importlib
import sys
from typing import Any

from runtape_integrations import retrievers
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


def _model_seam(method: str, wrapper: Wrapper) -> Seam:
    return Seam("langchain_core.language_models.chat_models", f"BaseChatModel.{method}", wrapper, "LangChain models")


_WAYS_IN = ("generate", "agenerate", "stream", "astream", "_iter_v2_events", "_aiter_v2_events")
_CACHED = ("_generate_with_cache", "_agenerate_with_cache")

INTEGRATION = Integration(
    name="langchain",
    drive=_drive,
    seams=[
        *retrievers.LANGCHAIN_SEAMS,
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
        Seam(
            "langchain.agents.middleware.types",
            "ModelRequest.__init__",
            _in_a_run("declarations.agent_request_made"),
            "create_agent's tool lists",
        ),
    ],
)
