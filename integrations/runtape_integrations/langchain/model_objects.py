"""Answers resent requests with a LangChain chat model that was given as `model=`, or was remembered.

The recorded tools are bound to it. The call's recorded settings are passed on only if it has the recorded model's name.
"""

import dataclasses
import hashlib
from functools import partial
from typing import Any

from langchain_core.caches import BaseCache
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableBinding

from runtape_integrations import anthropic, openai
from runtape_integrations.formats import OPENAI_CHAT
from runtape_integrations.langchain.messages import from_messages, to_response
from runtape_integrations.values import Json
from runtape_sdk import BadOption
from runtape_sdk.integrations import DrivenModel

_NAME_FIELDS = ("model_name", "model", "model_id")


def drive(given: Any, format_name: str) -> DrivenModel | None:
    model, bound = given, dict[str, Any]()
    while isinstance(model, RunnableBinding):
        bound, model = dict(model.kwargs) | bound, model.bound
    if not isinstance(model, BaseChatModel):
        if isinstance(given, Runnable):
            raise BadOption(f"model must be the chat model itself, not a {type(given).__name__} that holds it.")
        return None
    name = name_of(model, bound)
    if format_name != OPENAI_CHAT.name:
        return _through_its_client(model, name, format_name)
    # Only a serialisable model says all that its answers depend on.
    settings = f"{model._get_llm_string()} {bound}" if model.is_lc_serializable() else None
    identity = settings and f"langchain {hashlib.sha256(settings.encode()).hexdigest()}"
    return DrivenModel(name, partial(_ask, uncached(model), name, bound), identity)


def _ask(model: BaseChatModel, name: str, bound: Json, request: Json) -> Any:
    # Settings that were recorded for one model may mean nothing to another.
    own = request.keys() - {"model", "messages", "tools"} if request.get("model") == name else {"stop"}
    options = {key: value for key, value in bound.items() if key != "tools"}
    options |= {key: request[key] for key in own if key in request}
    runnable = with_tools(model, request.get("tools"), None if "tool_choice" in own else request.get("tool_choice"))
    messages = from_messages(request["messages"])

    def response(message: BaseMessage) -> Json:
        return to_response(name, ChatResult(generations=[ChatGeneration(message=message)]))

    async def ask_async() -> Json:
        return response(await runnable.ainvoke(messages, **options))

    try:
        return response(runnable.invoke(messages, **options))
    except NotImplementedError:
        return ask_async()


def with_tools(model: BaseChatModel, tools: list[Json] | None, choice: Any = None) -> Runnable[Any, Any]:
    if not tools:
        return model
    if isinstance(choice, dict):
        choice = choice.get("function", {}).get("name")
    options: Json = {"tool_choice": "any" if choice == "required" else choice} if choice else {}
    try:
        return model.bind_tools(tools, **options)
    except NotImplementedError:
        return model.bind(tools=tools, **options)


def _through_its_client(model: BaseChatModel, name: str, format_name: str) -> DrivenModel:
    """A request in a vendor's own format goes out as it is, through the vendor's client that the model holds."""
    clients = [getattr(model, attribute, None) for attribute in ("root_client", "_client", "client")]
    drivers = [vendor.drive for vendor in (openai.INTEGRATION, anthropic.INTEGRATION) if vendor.drive]
    driven = next((found for client in clients for driver in drivers if (found := driver(client, format_name))), None)
    if driven is None:
        raise BadOption(
            f"{type(model).__name__} cannot answer this request, whose format is {format_name}. "
            "Pass a model of that provider, or a function from request to reply."
        )
    ask = driven.ask
    identity = driven.identity and f"{driven.identity} {name}"
    return dataclasses.replace(driven, name=name, ask=lambda request: ask(request | {"model": name}), identity=identity)


def name_of(model: BaseChatModel, options: Json) -> str:
    names = (options.get("model"), *(getattr(model, field, None) for field in _NAME_FIELDS))
    return next((name for name in names if name and isinstance(name, str)), type(model).__name__)


def renamed(model: BaseChatModel, name: str) -> BaseChatModel | None:
    """The same provider's model of another name. None if the class does not say which model it asks."""
    field = next((field for field in _NAME_FIELDS if field in type(model).model_fields), None)
    return None if field is None else model.model_copy(update={field: name})


def uncached(model: BaseChatModel) -> BaseChatModel:
    """With LangChain's cache on, every sample would be the first one again."""
    caches = isinstance(model.cache, BaseCache) or (model.cache is not False and get_llm_cache() is not None)
    return model.model_copy(update={"cache": False}) if caches else model
