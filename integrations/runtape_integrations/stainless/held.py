"""Handles the calls about what the Responses API holds: changes to a conversation, and polls of a background response.

While recording, they are noted on the model call that they bear on. In a replay they are answered here, so that real
conversations stay as they are.
"""

import json
import re
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from runtape_integrations.formats import OPENAI_RESPONSES
from runtape_integrations.http.on_httpx import tee
from runtape_integrations.values import Json
from runtape_sdk.integrations import ActiveRun, ModelCall

_CONVERSATION = re.compile(r"/conversations(?:/(?P<id>[^/]+)/items(?:/(?P<item>[^/]+))?)?$")
_POLL = re.compile(r"/responses/(?P<id>[^/]+)(?:/cancel)?$")
_KEPT_CONVERSATIONS = 256

_lock = threading.Lock()
_changes: OrderedDict[str, Json] = OrderedDict()
"""By conversation, what has happened to it since its last model call. This is often before the run begins."""
_in_background: WeakValueDictionary[str, ModelCall] = WeakValueDictionary()


def watcher(method: str, path: str) -> Callable[[Any], None] | None:
    """What to do with the successful HTTP response to this call, if anything."""
    if (route := _CONVERSATION.search(path)) and method == ("delete" if route["item"] else "post"):
        return partial(_conversation_changed, route["id"], route["item"])
    if (route := _POLL.search(path)) and (call := _in_background.get(route["id"])):
        return partial(_polled, call)
    return None


def attach_changes(call: ModelCall) -> None:
    if name := _conversation_of(call.request):
        with _lock:
            change = _changes.pop(name, None)
        if change:
            call.note_held(change)


def await_poll(call: ModelCall, body: bytes) -> bool:
    """Keep a background response's step open until the agent has fetched the answer. False for any other."""
    if not (call.request.get("background") and _is_unfinished(response := json.loads(body))):
        return False
    call.stream(lambda: body)
    _in_background[response["id"]] = call
    return True


def _is_unfinished(response: Json) -> bool:
    return response.get("status") in ("queued", "in_progress")


def _conversation_of(request: Json) -> str | None:
    return next(iter(OPENAI_RESPONSES.held_ids({"conversation": request.get("conversation")})), None)


def _polled(call: ModelCall, response: Any) -> None:
    if not hasattr(response, "_content"):
        tee(response, call)
    elif not _is_unfinished(json.loads(response.content)):
        call.end(response.content)


def _conversation_changed(name: str | None, deleted: str | None, response: Any) -> None:
    if not hasattr(response, "_content"):
        return
    answer = json.loads(response.content)
    # The provider's copies of new items have ids, by which they may later be deleted.
    items = [] if deleted else answer.get("data") or json.loads(response.request.content or b"{}").get("items") or []
    with _lock:
        change = _changes.setdefault(name or answer["id"], {"created": name is None, "items": [], "deleted": []})
        change["items"] += items
        change["deleted"] += [deleted] if deleted else []
        if len(_changes) > _KEPT_CONVERSATIONS:
            _changes.popitem(last=False)


def local_answer(run: ActiveRun, request: Any) -> Json | None:
    """The response to a change in a conversation, or to a poll of a response that this replay has given."""
    if route := _POLL.search(request.url.path):
        given = (turn.response for turn in run.answered() if turn.response.get("id") == route["id"])
        return next(given, None) if request.method != "DELETE" else None
    route = _CONVERSATION.search(request.url.path)
    if route is None or request.method != ("DELETE" if route["item"] else "POST"):
        return None
    body = json.loads(request.content or b"{}")
    if route["id"] and not route["item"]:
        return {"object": "list", "data": body.get("items") or [], "has_more": False}
    name = route["id"] or _next_conversation(run)
    return {"id": name, "object": "conversation", "created_at": 0, "metadata": body.get("metadata") or {}}


def _next_conversation(run: ActiveRun) -> str:
    """The id that it had when it was recorded, so that the requests which name it are the recorded ones."""
    created: list[str] = run.state.setdefault("openai.conversations", [])
    first_uses = (turn for turn in run.upcoming() if (turn.added or {}).get("created"))
    recorded = (_conversation_of(turn.sent() or {}) for turn in first_uses)
    created.append(next((name for name in recorded if name and name not in created), f"conv_replay{len(created)}"))
    return created[-1]
