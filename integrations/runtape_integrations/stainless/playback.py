"""Answers a vendor's client from the playback, underneath it, so that the agent gets whatever shape it asked for.

The decision is taken when the request is built, where it can still be edited before it is signed. It is carried
out where the HTTP client would touch the network.
"""

import copy
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from runtape_integrations.formats import OPENAI_RESPONSES
from runtape_integrations.http.messages import Response, from_tape
from runtape_integrations.http.on_httpx import PLAN
from runtape_integrations.stainless.held import local_answer
from runtape_integrations.values import Json
from runtape_sdk.integrations import ModelCall, Taped, WireFormat, current_run

_CHANGES_NOTHING = ("/embeddings", "/moderations", "/count_tokens", "/input_tokens")


@dataclass(frozen=True)
class _VendorPlan:
    wire: WireFormat
    request: Json
    path: str
    taped: Taped | None
    call: ModelCall | None = None
    """Set if it is live."""

    def from_tape(self) -> Response | None:
        response = self.taped and from_tape(self.taped, self.wire, self.request, self.path)
        return response._replace(broken_by=None) if response else None

    def accept(self, response: Response) -> Response:
        """A live stream is held back until it is whole, since its last event could ask for a tool that must not run."""
        if self.call and response.ok:
            self.call.accept(response.body)
        return response


def plan_model_call(call: ModelCall, request: Any, options: Any, build: Callable[[Any], Any]) -> Any:
    """The HTTP request to hand to the client: marked with its answer, or built again with a replay's edits."""
    asked = call.request
    if taped := call.ask():
        request.extensions[PLAN] = _VendorPlan(call.wire, asked, request.url.path, taped)
    elif call.is_live:
        if call.request != asked:
            request = build(_edited(options, json.loads(request.content), asked, call))
        request.extensions[PLAN] = _VendorPlan(call.wire, asked, request.url.path, None, call)
    return request


def plan_other_request(request: Any) -> None:
    """In a replay, answer a request that is no model call, or let the run refuse it."""
    if (run := current_run()) is None or run.may_send:
        return
    if (local := local_answer(run, request)) is not None:
        streamed = {"stream": request.url.params.get("stream") == "true"}
        request.extensions[PLAN] = _VendorPlan(OPENAI_RESPONSES, streamed, request.url.path, Taped(local))
    else:
        harmless = request.method == "GET" or request.url.path.endswith(_CHANGES_NOTHING)
        run.check_request(f"{request.method} {request.url.path}", harmless=harmless)


def _edited(options: Any, built: Json, asked: Json, call: ModelCall) -> Any:
    """A cloud platform's client has by now moved the model into the URL, and added fields of its own."""
    options = copy.copy(options)
    options.json_data = {key: value for key, value in call.request.items() if key in built or key not in asked}
    options.json_data |= {key: value for key, value in built.items() if key not in asked}
    options.extra_json = None
    if (old := call.wire.model(asked)) != (new := call.wire.model(call.request)):
        named = rf"(/(?:models?|deployments)/)(?:{re.escape(old)}|{re.escape(quote(old, safe=':'))})(?=[/:])"
        options.url = re.sub(named, lambda found: found[1] + quote(new, safe=":@"), str(options.url))
    return options
