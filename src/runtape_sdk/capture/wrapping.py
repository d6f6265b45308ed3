"""Runs a function of any kind inside a span, with the same values, exceptions and laziness."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any

from runtape_sdk.capture.recording import Span
from runtape_sdk.capture.scope import CURRENT, Within
from runtape_sdk.capture.substitutes import items_of, items_of_async, result_of, result_of_async
from runtape_sdk.core.data import Json
from runtape_sdk.core.shapes import Shape, list_shape, shape_of
from runtape_sdk.core.values import plain
from runtape_sdk.store import names

Function = Callable[..., Any]
Opener = Callable[[tuple[Any, ...], Json], Span | None]


def in_span(function: Function, open_span: Opener) -> Function:
    """The wrapper is of the same kind as the function, because frameworks ask `inspect` how to call it."""
    body = (
        function if inspect.isroutine(function) or isinstance(function, functools.partial) else type(function).__call__
    )
    if inspect.isasyncgenfunction(body):
        wrapper = _async_generator(function, open_span)
    elif inspect.isgeneratorfunction(body):
        wrapper = _generator(function, open_span)
    elif inspect.iscoroutinefunction(body):
        wrapper = _coroutine(function, open_span)
    else:
        wrapper = _plain(function, open_span)
    return functools.update_wrapper(wrapper, function)


def _plain(function: Function, open_span: Opener) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = open_span(args, kwargs)
        if span is None:
            return function(*args, **kwargs)
        try:
            with Within(span):
                if span.substitute is None:
                    result = function(*args, **kwargs)
                else:
                    result = (result_of_async if span.substitute.awaited else result_of)(span.substitute)
        except BaseException as error:
            span.end(error=error)
            raise
        # Under another decorator, an async function or a generator can look plain. Its work is still to come.
        if inspect.iscoroutine(result):
            span.attributes[names.AWAITED] = True
            return _awaited(span, lambda: result)
        if span.kind == "agent" and inspect.isgenerator(result) and inspect.getgeneratorstate(result) == "GEN_CREATED":
            return _generator(lambda: result, lambda *_: span)()
        if span.kind == "agent" and inspect.isasyncgen(result):
            return _async_generator(lambda: result, lambda *_: span)()
        span.end(result)
        return result

    return wrapper


def _coroutine(function: Function, open_span: Opener) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = open_span(args, kwargs)
        if span and (substitute := span.substitute):
            return await _awaited(span, lambda: result_of_async(substitute))
        return await (function(*args, **kwargs) if span is None else _awaited(span, lambda: function(*args, **kwargs)))

    return wrapper


async def _awaited(span: Span, start: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    try:
        with Within(span):
            result = await start()
    except BaseException as error:
        span.end(error=error)
        raise
    span.end(result)
    return result


class _Yields:
    """Gathers what a generator yields, which is its step's result."""

    def __init__(self, span: Span | None) -> None:
        self._span = span
        self._items: list[Any] = []
        self._shapes: list[Shape] = []
        self.substitute = span.substitute if span else None
        self.within = Within(span or CURRENT.get())

    def add(self, item: Any) -> Any:
        if self._span:
            with self._span.shield("storing a yielded value"):
                self._items.append(plain(item))
                self._shapes.append(shape_of(item) if self._span.kind == "tool" else None)
        return item

    def __enter__(self) -> "_Yields":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._span:
            if isinstance(error, GeneratorExit):
                self._span.note("The generator was closed before its end.")
            with self._span.shield("storing the types of yielded values"):
                self._span.set_shape(names.RESULT_SHAPE, list_shape(self._shapes))
            self._span.end(self._items, None if isinstance(error, GeneratorExit) else error)


def _generator(function: Function, open_span: Opener) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with _Yields(open_span(args, kwargs)) as yields:
            inner = items_of(yields.substitute) if yields.substitute else function(*args, **kwargs)
            resume, value = inner.send, None
            while True:
                try:
                    with yields.within:
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = inner.send, (yield yields.add(item))
                except GeneratorExit:
                    with yields.within:
                        inner.close()
                    raise
                except BaseException as thrown:
                    resume, value = inner.throw, thrown

    return wrapper


def _async_generator(function: Function, open_span: Opener) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with _Yields(open_span(args, kwargs)) as yields:
            inner = items_of_async(yields.substitute) if yields.substitute else function(*args, **kwargs)
            resume, value = inner.asend, None
            while True:
                try:
                    with yields.within:
                        item = await resume(value)
                except StopAsyncIteration:
                    return
                try:
                    resume, value = inner.asend, (yield yields.add(item))
                except GeneratorExit:
                    with yields.within:
                        await inner.aclose()
                    raise
                except BaseException as thrown:
                    resume, value = inner.athrow, thrown

    return wrapper
