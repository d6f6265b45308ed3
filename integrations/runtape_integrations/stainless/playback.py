"""Answers a vendor's client from the playback, underneath it, so that the agent gets whatever shape it asked for.

The decision is taken when the request is built, where it can still be edited before it is signed. It is carried
out where the HTTP client would touch the network.
"""

import copy
import datetime
import json
import sys
import time
from dataclasses import dataclass
from typing import Any

from runtape_integrations.stainless.connection import _with_own_pools
from runtape_sdk.capture.playback import Live, Playback, Taped
from runtape_sdk.capture.scope import CURRENT
from runtape_sdk.capture.seams import Seam
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.store import names
from runtape_sdk.wire.formats import wire_format
from runtape_sdk.wire.sse import json_events
from runtape_sdk.wire.streaming import event_stream

Arguments = tuple[Any, ...]

_PLAN = "runtape_plan"
_CHANGES_NOTHING = ("/embeddings", "/moderations", "/count_tokens", "/input_tokens")


@dataclass(frozen=True)
class _Plan:
    playback: Playback
    format: str
    request: Json
    answer: Taped | Live


def playback_seams(package: str) -> list[Seam]:
    captures = f"replays on the {package} client"
    return [Seam(f"{package}._base_client", "BaseClient._build_request", _build_request, captures), *_HTTP_SEAMS]


def _build_request(wrapped: Any, _client: Any, args: Arguments, kwargs: Json) -> Any:
    request = wrapped(*args, **kwargs)
    span = CURRENT.get()
    if span is None or (playback := span.recording.playback) is None:
        return request
    if span.kind != "model":
        if span.kind != "tool":  # a tool whose body is running was allowed to
            harmless = request.method == "GET" or request.url.path.endswith(_CHANGES_NOTHING)
            playback.other_request(f"{request.method} {request.url.path}", harmless=harmless)
        return request
    if span.asked:
        return request
    endpoint = json.loads(span.attributes[names.ENDPOINT])
    body = json.loads(request.content)
    answer = playback.model(span, body)
    if isinstance(answer, Live) and answer.request != body:
        options = copy.copy(args[0] if args else kwargs["options"])
        options.json_data, options.extra_json = answer.request, None
        request = wrapped(options, **{key: value for key, value in kwargs.items() if key != "options"})
    request.extensions[_PLAN] = _Plan(playback, endpoint["format"], body, answer)
    return request


def _send(wrapped: Any, _http: Any, args: Arguments, kwargs: Json) -> Any:
    request = args[0] if args else kwargs["request"]
    plan = request.extensions.get(_PLAN)
    if plan is None:
        return wrapped(*args, **kwargs)
    if isinstance(plan.answer, Taped):
        time.sleep(plan.answer.delay)
        return _from_tape(plan, plan.answer, request)
    response = wrapped(*args, **kwargs)
    try:
        response.read()
    finally:
        response.close()
    return _accepted(plan, plan.answer, response)


def _send_async(wrapped: Any, http: Any, args: Arguments, kwargs: Json) -> Any:
    request = args[0] if args else kwargs["request"]
    plan = request.extensions.get(_PLAN)
    return wrapped(*args, **kwargs) if plan is None else _planned_async(plan, wrapped.__func__, http, request)


async def _planned_async(plan: _Plan, send: Any, http: Any, request: Any) -> Any:
    import asyncio

    if isinstance(plan.answer, Taped):
        await asyncio.sleep(plan.answer.delay)
        return _from_tape(plan, plan.answer, request)
    # The client's connections belong to the loop in which the run was recorded, and ours would outlive this one.
    twin, pools = _with_own_pools(http)
    try:
        response = await send(twin, request)
        try:
            await response.aread()
        finally:
            await response.aclose()
    finally:
        for pool in pools:
            await pool.aclose()
    return _accepted(plan, plan.answer, response)


def _from_tape(plan: _Plan, taped: Taped, request: Any) -> Any:
    if taped.response:
        if plan.request.get("stream") or request.url.path.endswith("-with-response-stream"):
            stream = event_stream(plan.format, plan.request, taped.response)
            return _response(request, 200, {"content-type": "text/event-stream"}, stream)
        return _response(request, 200, {"content-type": "application/json"}, json.dumps(taped.response).encode())
    held = vars(taped.error) if taped.error else {}
    if isinstance(status := held.get("status_code"), int):
        body = held.get("body")
        if plan.format.startswith("openai.") and isinstance(body, dict):
            body = {"error": body}  # which that client takes off
        headers = {"content-type": "application/json", "x-should-retry": "false"}
        return _response(request, status, headers, json.dumps(body).encode())
    http = _package_of(request)
    raise (http.ReadTimeout if "Timeout" in type(taped.error).__name__ else http.ConnectError)("As on the tape.")


def _accepted(plan: _Plan, live: Live, response: Any) -> Any:
    """A live stream is held back until it is whole, since its last event could ask for a tool that must not run."""
    content = response.content
    if response.is_success:
        if content.lstrip().startswith(b"{"):
            live.accept(json.loads(content))
        elif events := list(json_events(content)):
            live.accept(wire_format(plan.format).assemble(events)[0])
        else:
            plan.playback.halt(CannotReplay("The model's live reply could not be read, so the agent was not given it."))
    spent = ("content-encoding", "content-length", "transfer-encoding")
    headers = [(name, value) for name, value in response.headers.multi_items() if name.lower() not in spent]
    return _response(response.request, response.status_code, headers, content)


def _response(request: Any, status: int, headers: Any, content: bytes) -> Any:
    http = _package_of(request)
    response = http.Response(status, headers=headers, stream=http.ByteStream(content), request=request)
    response.elapsed = datetime.timedelta(0)
    return response


def _package_of(request: Any) -> Any:
    return sys.modules[type(request).__module__.partition(".")[0]]


_HTTP_SEAMS = [
    Seam(f"{package}._client", f"{client}._send_single_request", wrapper, "replays of model calls")
    for package in ("httpx2", "httpx")
    for client, wrapper in (("Client", _send), ("AsyncClient", _send_async))
]
