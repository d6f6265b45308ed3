"""Records model calls at the base client, which every call shape passes through."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from runtape_integrations.stainless.tee import tee
from runtape_sdk.capture.clients import remember_client
from runtape_sdk.capture.model_calls import ModelCall, parent_for_model_call
from runtape_sdk.capture.scope import Within
from runtape_sdk.capture.seams import Seam
from runtape_sdk.capture.shield import Shield
from runtape_sdk.core.redaction import add_credential, redact_text
from runtape_sdk.core.run import Endpoint

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

# Allow-lists: any other header or query parameter may be a credential.
_KEPT_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_KEPT_QUERY = ("api-version",)
_KEY_HEADERS = ("authorization", "api-key", "x-api-key")


class _Exchange:
    """One `request` call, over all its attempts."""

    def __init__(self, client: Any, endpoint: Endpoint, call: ModelCall) -> None:
        self.client, self.endpoint, self.call = client, endpoint, call
        self.body: bytes | None = None


_EXCHANGE: ContextVar[_Exchange | None] = ContextVar("runtape_exchange", default=None)


class Recorder:
    def __init__(self, package: str, formats: Mapping[str, str]) -> None:
        """`formats` gives the wire format of each route that is a model call."""
        self._package, self._formats = package, formats

    def seams(self) -> list[Seam]:
        wrappers = {
            "SyncAPIClient.request": self._request,
            "AsyncAPIClient.request": self._async_request,
            "BaseClient._build_request": self._build_request,
            "SyncAPIClient._process_response": self._process_response,
            "AsyncAPIClient._process_response": self._process_response,
        }
        module, captures = f"{self._package}._base_client", f"calls on the {self._package} client"
        return [Seam(module, attribute, wrapper, captures) for attribute, wrapper in wrappers.items()]

    def _request(self, wrapped: Any, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        with self._recording(client, args, kwargs):
            return wrapped(*args, **kwargs)

    async def _async_request(self, wrapped: Any, client: Any, args: Arguments, kwargs: Keywords) -> Any:
        with self._recording(client, args, kwargs):
            return await wrapped(*args, **kwargs)

    @contextmanager
    def _recording(self, client: Any, args: Arguments, kwargs: Keywords) -> Iterator[None]:
        exchange = self._begin(client, kwargs["options"] if "options" in kwargs else args[1])
        outer = _EXCHANGE.get()
        _EXCHANGE.set(exchange)
        try:
            if exchange is None:
                yield
                return
            try:
                with Within(exchange.call.span):
                    yield
            except BaseException as error:
                exchange.call.end(exchange.body, error)
                raise
            if not exchange.call.streaming:
                exchange.call.end(exchange.body)
        finally:
            _EXCHANGE.set(outer)

    def _begin(self, client: Any, options: Any) -> _Exchange | None:
        with Shield("starting a model call"):
            path = str(options.url).partition("?")[0]
            format_name = next((name for route, name in self._formats.items() if path.endswith(route)), None)
            if format_name is None or options.method.lower() != "post" or not (parent := parent_for_model_call()):
                return None
            key = getattr(client, "api_key", None)
            add_credential(key)
            url = client.base_url
            base_url = redact_text(f"{url.scheme}://{url.netloc.decode()}{url.path}".rstrip("/"))
            identity = (id(client._client), str(url), key, repr(client._custom_headers))
            endpoint = Endpoint(format=format_name, base_url=base_url, client=remember_client(client, identity))
            body = options.json_data if isinstance(options.json_data, Mapping) else {}
            return _Exchange(client, endpoint, ModelCall(parent, endpoint, str(body.get("model") or "model")))
        return None

    def _build_request(self, wrapped: Any, _client: Any, args: Arguments, kwargs: Keywords) -> Any:
        request = wrapped(*args, **kwargs)
        if exchange := _EXCHANGE.get():
            with Shield("reading a model request"):
                for name in _KEY_HEADERS:
                    add_credential(request.headers.get(name, "").removeprefix("Bearer "))
                headers = {name: request.headers[name] for name in _KEPT_HEADERS if name in request.headers}
                query = {name: request.url.params[name] for name in _KEPT_QUERY if name in request.url.params}
                if headers or query:
                    exchange.call.set_endpoint(
                        exchange.endpoint.model_copy(update={"headers": headers, "query": query})
                    )
                # The built body is the only complete one: sentinels are gone from it, and extra_body is in it.
                exchange.call.sent(request.content)
        return request

    def _process_response(self, wrapped: Any, _client: Any, args: Arguments, kwargs: Keywords) -> Any:
        if exchange := _EXCHANGE.get():
            with Shield("reading a model's response"):
                response = kwargs["response"]
                if hasattr(response, "_content"):
                    exchange.body = response.content
                else:
                    tee(response, exchange.call)
        return wrapped(*args, **kwargs)
