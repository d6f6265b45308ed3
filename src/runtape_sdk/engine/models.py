"""A function or an object of the user's, in the place of a provider."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from runtape_sdk.capture.integrations import DrivenModel, integrations
from runtape_sdk.capture.loop import BackgroundLoop
from runtape_sdk.core.data import Json, shorten
from runtape_sdk.core.errors import BadOption, RuntapeError
from runtape_sdk.core.redaction import redact_text
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.wire.answers import recognise, usage_fields
from runtape_sdk.wire.base import WireFormat
from runtape_sdk.wire.refusals import provider_error

ModelLike: TypeAlias = str | Callable[[Json], Any] | object
"""A model's name; a function from request to reply, sync or async; or an object that an integration can drive."""

_FORMS = "a Reply, a string, an assistant message or a provider's response"
# These say that the function is wrong, so asking again would not help.
_BUGS = (TypeError, AttributeError, LookupError, NameError, AssertionError, ImportError, NotImplementedError)


class OwnModel:
    def __init__(self, driven: DrivenModel, wire: WireFormat) -> None:
        self.name, self.identity = driven.name, driven.identity
        self._driven, self._wire, self._loop = driven, wire, BackgroundLoop()

    def respond(self, request: Json) -> Json:
        """The answer, as a response in the request's own format."""
        try:
            # A copy, because edited requests share their unchanged parts.
            answer = self._driven.ask(copy.deepcopy(request))
            answer = self._loop.wait(answer) if inspect.isawaitable(answer) else answer
        except (RuntapeError, *_BUGS):
            raise
        except Exception as error:
            status = getattr(error, "status_code", None)
            message = shorten(redact_text(f"{self.name} raised {type(error).__name__}: {error}"), 400)
            headers = getattr(getattr(error, "response", None), "headers", None)
            raise provider_error(
                message,
                status if isinstance(status, int) else None,
                headers if isinstance(headers, Mapping) else {},
                getattr(error, "body", None),
            ) from error
        return self._as_response(answer)

    def close(self) -> None:
        self._loop.close()
        self._driven.close()

    def _as_response(self, answer: Any) -> Json:
        if isinstance(answer, str | ToolCall):
            answer = Reply(text=answer) if isinstance(answer, str) else Reply(calls=(answer,))
        if isinstance(answer, Reply):
            return self._wire.response_for(answer, self.name)
        source, response = recognise(answer)
        if source is self._wire and ("id" in response or "usage" in response or "error" in response):
            return response
        replies = source.replies(response) if source else []
        if source is None or not replies:
            shown = shorten(redact_text(repr(answer)), 120)
            raise BadOption(f"The model {self.name} must return {_FORMS}, not {shown}.")
        usage = source.usage(response)
        counts = {"usage": usage_fields(usage, self._wire)} if usage else {}
        return self._wire.response_for(replies[0], self.name) | counts


def drive(model: object, wire: WireFormat) -> OwnModel:
    """Integrations come first, since their objects may also be callable."""
    for integration in integrations():
        if integration.drive and (driven := integration.drive(model, wire.name)):
            return OwnModel(driven, wire)
    if not callable(model) or isinstance(model, type):
        raise BadOption(
            "model must be a model's name, a function from request to reply, or an object that an installed "
            f"integration can drive, not {shorten(redact_text(repr(model)), 120)}."
        )
    # A function's name and code do not say what it would answer, so only its owner can vouch for a cache.
    key = getattr(model, "cache_key", None)
    name = str(getattr(model, "__name__", type(model).__name__))
    return OwnModel(DrivenModel(name, model, f"function {key}" if isinstance(key, str) else None), wire)
