"""Records chat models that use neither vendor's client, as Chat Completions. The others are left to that client."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any, NoReturn, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatResult

from runtape_integrations.formats import OPENAI_CHAT
from runtape_integrations.langchain.declarations import declare_offered
from runtape_integrations.langchain.messages import (
    Chunks,
    Events,
    from_messages,
    from_response,
    to_request,
    to_response,
)
from runtape_integrations.langchain.model_objects import name_of, renamed, uncached, with_tools
from runtape_integrations.langchain.overrides import hook_overrides
from runtape_integrations.values import Arguments, Json
from runtape_sdk import CannotReplay
from runtape_sdk.integrations import LogErrors, ModelCall, Taped, current_run, halt_replay

_VENDOR_PACKAGES = {"openai", "anthropic", "langchain_openai", "langchain_anthropic"}
_PARAMETERS = ("messages", "stop", "run_manager")


def model_used(wrapped: Any, model: BaseChatModel, args: Arguments, kwargs: Json) -> Any:
    """On each way into a chat model."""
    with LogErrors("preparing a LangChain chat model"):
        declare_offered(kwargs)
        hook_overrides(model, BaseChatModel, {} if _uses_vendor_client(model) else _BODIES)
    return wrapped(*args, **kwargs)


def past_the_cache(method: str, wrapped: Any, model: BaseChatModel, args: Arguments, kwargs: Json) -> Any:
    """LangChain's cache would answer in place of a replay, and would keep the replay's replies for real runs."""
    if (run := current_run()) and run.is_replay and (twin := uncached(model)) is not model:
        return getattr(twin, method)(*args, **kwargs)
    return wrapped(*args, **kwargs)


def _uses_vendor_client(model: BaseChatModel) -> bool:
    held = (type(vars(model).get(field)) for field in type(model).model_fields)
    return any(kind.__module__.partition(".")[0] in _VENDOR_PACKAGES for kind in (*type(model).__mro__, *held))


class _ChatCall:
    """One model call. Its `with` block ends the step, however the call ends."""

    def __init__(self, call: ModelCall, model: BaseChatModel, method: str, given: Json) -> None:
        self.call, self._model, self._method, self._given = call, model, method, given
        self._request = call.request
        self._name: str = self._request["model"]
        self._response: Json | None = None
        self.result_so_far: Callable[[], ChatResult | None] = lambda: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.end(error)

    def end(self, error: BaseException | None = None) -> None:
        if self.call.ended:
            return
        with LogErrors("reading a LangChain reply"):
            if self._response is None and (result := self.result_so_far()):
                self._response = to_response(self._name, result)
        self.call.end(self._response, error)

    def ask(self) -> Taped | None:
        if taped := self.call.ask():
            self._response = taped.response
        return taped

    def start(self, wrapped: Any, args: Arguments, kwargs: Json) -> Any:
        """Call the model's own method, with a replay's edits if there are any."""
        if not self.call.is_live or (request := self.call.request) == self._request:
            return wrapped(*args, **kwargs)
        model, given = self._model, dict(self._given)
        if request["messages"] != self._request["messages"]:
            given["messages"] = from_messages(request["messages"])
        if request.get("tools") != self._request.get("tools"):
            given["tools"] = getattr(with_tools(model, request.get("tools")), "kwargs", {}).get("tools")
        if request["model"] != self._name:
            self._name = request["model"]
            model = renamed(model, self._name) or _halt(
                f"{type(model).__name__} has no model name to change. Pass another model object as model=."
            )
            given.pop("model", None)
        return getattr(model, self._method)(given.pop("messages"), **given)

    def accept(self) -> None:
        """In a replay, the whole reply is vetted before the agent sees any of it."""
        if self.call.is_live and (result := self.result_so_far()):
            self._response = to_response(self._name, result)
            self.call.accept(self._response)
        self.end()

    def heard(self, item: Any, seen: Chunks) -> None:
        with LogErrors("reading a LangChain stream"):
            seen.add(item)
            if seen.is_whole() and not self.call.is_live:
                self.end()  # LangChain reads no further, so the stream is never run to its end

    def replayed(self, taped: Taped, kind: Chunks) -> Iterator[Any]:
        items = kind.of(taped.response) if taped.response else []
        self.end(taped.error)
        yield from items
        if taped.error:
            raise taped.error


def _halt(reason: str) -> NoReturn:
    halt_replay(error := CannotReplay(reason))
    raise error


def _begin(model: BaseChatModel, method: str, args: Arguments, kwargs: Json) -> _ChatCall | None:
    with LogErrors("starting a LangChain model call"):
        if current_run() is None or _uses_vendor_client(model):
            return None
        given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        options = {key: value for key, value in given.items() if key not in ("messages", "run_manager")}
        request = to_request(name_of(model, options), given["messages"], options)
        if (call := ModelCall.begin(OPENAI_CHAT, request["model"], client=model, provider="langchain")) is None:
            return None
        call.sent(request)
        return _ChatCall(call, model, method, given)
    halt_replay(CannotReplay(f"The messages for {type(model).__name__} could not be read, so they were not sent."))
    return None


def _whole(taped: Taped) -> ChatResult:
    if taped.error or taped.response is None:
        raise taped.error or CannotReplay("The recorded model call has no reply.")
    return from_response(taped.response)


def _generate(wrapped: Any, model: BaseChatModel, args: Arguments, kwargs: Json) -> Any:
    if (turn := _begin(model, "_generate", args, kwargs)) is None:
        return wrapped(*args, **kwargs)
    with turn:
        if taped := turn.ask():
            time.sleep(taped.delay)
            return _whole(taped)
        with turn.call.current(), turn.call.sending():
            result = turn.start(wrapped, args, kwargs)
        turn.result_so_far = lambda: result
        turn.accept()
        return result


async def _agenerate(wrapped: Any, model: BaseChatModel, args: Arguments, kwargs: Json) -> Any:
    if (turn := _begin(model, "_agenerate", args, kwargs)) is None:
        return await wrapped(*args, **kwargs)
    with turn:
        if taped := turn.ask():
            await asyncio.sleep(taped.delay)
            return _whole(taped)
        await turn.call.turn()
        with turn.call.current(), turn.call.sending():
            result = await turn.start(wrapped, args, kwargs)
        turn.result_so_far = lambda: result
        turn.accept()
        return result


_END: Any = object()


def _stream(
    method: str, kind: type[Chunks], wrapped: Any, model: BaseChatModel, args: Arguments, kwargs: Json
) -> Iterator[Any]:
    if (turn := _begin(model, method, args, kwargs)) is None:
        yield from wrapped(*args, **kwargs)
        return
    seen = kind()
    turn.result_so_far = seen.result
    with turn:
        if taped := turn.ask():
            time.sleep(taped.delay)
            yield from turn.replayed(taped, seen)
            return
        with turn.call.current():
            items = iter(turn.start(wrapped, args, kwargs))
        try:
            while True:
                with turn.call.current(), turn.call.sending():
                    item = next(items, _END)
                if item is _END:
                    break
                turn.heard(item, seen)
                if not turn.call.is_live:
                    yield item
        finally:
            getattr(items, "close", lambda: None)()
        turn.accept()
        yield from seen.items if turn.call.is_live else ()


async def _astream(
    method: str, kind: type[Chunks], wrapped: Any, model: BaseChatModel, args: Arguments, kwargs: Json
) -> AsyncIterator[Any]:
    if (turn := _begin(model, method, args, kwargs)) is None:
        async for item in wrapped(*args, **kwargs):
            yield item
        return
    seen = kind()
    turn.result_so_far = seen.result
    with turn:
        if taped := turn.ask():
            await asyncio.sleep(taped.delay)
            for item in turn.replayed(taped, seen):
                yield item
            return
        await turn.call.turn()
        with turn.call.current():
            items = aiter(turn.start(wrapped, args, kwargs))
        try:
            while True:
                with turn.call.current(), turn.call.sending():
                    item = await anext(items, _END)
                if item is _END:
                    break
                turn.heard(item, seen)
                if not turn.call.is_live:
                    yield item
        finally:
            if hasattr(items, "aclose"):
                await items.aclose()
        turn.accept()
        for item in seen.items if turn.call.is_live else ():
            yield item


_BODIES: dict[str, Any] = {
    "_generate": _generate,
    "_agenerate": _agenerate,
    "_stream": partial(_stream, "_stream", Chunks),
    "_astream": partial(_astream, "_astream", Chunks),
    "_stream_chat_model_events": partial(_stream, "_stream_chat_model_events", Events),
    "_astream_chat_model_events": partial(_astream, "_astream_chat_model_events", Events),
}
