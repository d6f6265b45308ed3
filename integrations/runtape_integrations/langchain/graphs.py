"""Reads where in LangGraph the running code is: its thread and its node. It imports nothing of LangChain's."""

import sys
from typing import Any

from runtape_integrations.values import Arguments, Json


def thread_id(graph: Any, args: Arguments, kwargs: Json) -> object:
    """The thread of a call of `stream` or `astream`, through which every way of running a graph goes."""
    configs = (args[1] if len(args) > 1 else kwargs.get("config"), graph.config, _running_config())
    # LangChain takes a key that it does not know, at the top of a config, as configurable.
    ids = (each.get("thread_id") for config in configs if config for each in (config.get("configurable") or {}, config))
    return next((each for each in ids if each is not None), None)


def running_node() -> str | None:
    """The node's name. That of a subgraph's node comes after its parents', as in `billing/model`."""
    metadata = _running_config().get("metadata") or {}
    if (node := metadata.get("langgraph_node")) is None:
        return None
    *above, _ = str(metadata.get("langgraph_checkpoint_ns", "")).split("|")
    return "/".join([*(each.partition(":")[0] for each in above if ":" in each), str(node)])


def _running_config() -> Json:
    running = getattr(sys.modules.get("langchain_core.runnables.config"), "var_child_runnable_config", None)
    return (running.get() if running else None) or {}
