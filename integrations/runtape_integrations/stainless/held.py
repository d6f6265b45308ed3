"""Calls that tell of a model call: changes to a conversation, and polls of a background response."""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from runtape_integrations.stainless.tee import tee
from runtape_sdk.capture.model_calls import ModelCall, parse_json
from runtape_sdk.core.data import Json
from runtape_sdk.wire.history import ADDED
from runtape_sdk.wire.openai_responses_history import conversation_of
from runtape_sdk.wire.openai_responses_stream import UNFINISHED

CONVERSATION = re.compile(r"/conversations(?:/(?P<id>[^/]+)/items(?:/(?P<item>[^/]+))?)?$")
POLL = re.compile(r"/responses/(?P<id>[^/]+)(?:/cancel)?$")
_KEPT_CONVERSATIONS = 256

_lock = threading.Lock()
_changes: OrderedDict[str, Json] = OrderedDict()
"""By conversation, what has happened to it since its last model call. This is often before the run begins."""
_in_background: WeakValueDictionary[str, ModelCall] = WeakValueDictionary()


def watcher(method: str, path: str) -> Callable[[Any], None] | None:
    """What to do with the successful HTTP response to this call, if anything."""
    if (route := CONVERSATION.search(path)) and method == ("delete" if route["item"] else "post"):
        return partial(_conversation_changed, route["id"], route["item"])
    if (route := POLL.search(path)) and (call := _in_background.get(route["id"])):
        return partial(_polled, call)
    return None


def attach_changes(call: ModelCall) -> None:
    if name := conversation_of(call.span.request or {}):
        with _lock:
            change = _changes.pop(name, None)
        if change:
            call.span.set_content(ADDED, change)


def await_poll(call: ModelCall, body: bytes) -> None:
    """A background response's step stays open until the agent has fetched the answer."""
    if (call.span.request or {}).get("background") and (response := parse_json(body)).get("status") in UNFINISHED:
        call.stream(lambda: body)
        _in_background[response["id"]] = call


def _polled(call: ModelCall, response: Any) -> None:
    if not hasattr(response, "_content"):
        tee(response, call)
    elif parse_json(response.content).get("status") not in UNFINISHED:
        call.end(response.content)


def _conversation_changed(name: str | None, deleted: str | None, response: Any) -> None:
    if not hasattr(response, "_content"):
        return
    answer = parse_json(response.content)
    # The provider's copies of new items have ids, by which they may later be deleted.
    items = [] if deleted else answer.get("data") or parse_json(response.request.content or b"{}").get("items") or []
    with _lock:
        change = _changes.setdefault(name or answer["id"], {"created": name is None, "items": [], "deleted": []})
        change["items"] += items
        change["deleted"] += [deleted] if deleted else []
        if len(_changes) > _KEPT_CONVERSATIONS:
            _changes.popitem(last=False)
