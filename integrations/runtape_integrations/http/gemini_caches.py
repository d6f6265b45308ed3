"""Notes what google-genai puts into Gemini's context caches, which requests only name and nobody can read back.

In a replay, calls that would create, change or delete a cache are answered here, so that real caches stay as they are.
"""

import json
import re
import sys
import threading
from collections import OrderedDict
from typing import Any

from runtape_integrations.formats import GEMINI
from runtape_integrations.values import Arguments, Json
from runtape_sdk.integrations import ActiveRun, LogErrors, ModelCall, Seam, current_run

_CACHES = re.compile(r"(?:^|/)cachedContents(?:/(?P<id>[^/?]+))?(?:\?|$)")
_KEPT = 16
_OF_THE_REPLAY, _NOTED = "gemini.caches", "gemini.noted"

_lock = threading.Lock()
_created: OrderedDict[str, Json] = OrderedDict()
"""By id, what this process has put into each cache. That is often before a run begins."""


def attach_cache(run: ActiveRun, call: ModelCall) -> None:
    """Store a cache's content with the first call of the run that names it."""
    for name in GEMINI.held_ids(call.request) if call.wire is GEMINI else ():
        noted = run.state.setdefault(_NOTED, set())
        cache = run.state.get(_OF_THE_REPLAY, {}).get(_id_of(name)) or _created.get(_id_of(name))
        if cache and name not in noted:
            noted.add(name)
            call.note_held({"created": True, "cache": cache})


def _request(wrapped: Any, _: Any, args: Arguments, kwargs: Json) -> Any:
    method, path, body = _asked(*args, **kwargs)
    return _local_answer(method, path, body) or _noted(method, path, body, wrapped(*args, **kwargs))


async def _request_async(wrapped: Any, _: Any, args: Arguments, kwargs: Json) -> Any:
    method, path, body = _asked(*args, **kwargs)
    return _local_answer(method, path, body) or _noted(method, path, body, await wrapped(*args, **kwargs))


def _asked(
    http_method: Any = "", path: Any = "", request_dict: Any = None, *_: Any, **__: Any
) -> tuple[str, str, Json]:
    return str(http_method).lower(), str(path), request_dict if isinstance(request_dict, dict) else {}


def _noted(method: str, path: str, body: Json, response: Any) -> Any:
    if method == "post" and _CACHES.search(path):
        with LogErrors("noting a Gemini cache"), _lock:
            name = json.loads(response.body)["name"]
            _created[_id_of(name)] = body | {"name": name}
            if len(_created) > _KEPT:
                _created.popitem(last=False)
    return response


def _local_answer(method: str, path: str, body: Json) -> Any:
    route = _CACHES.search(path) if method != "get" else None
    if route is None or (run := current_run()) is None or run.may_send:
        return None
    answer: dict[str, Any] = {} if method == "delete" else {"name": path.partition("?")[0]}
    if not route["id"]:
        made = run.state.setdefault(_OF_THE_REPLAY, {})
        # It gets the name that it had when it was recorded, so that the requests which name it are the recorded ones.
        recorded = (name for turn in run.upcoming() for name in GEMINI.held_ids(turn.sent() or {}))
        name = next((each for each in recorded if _id_of(each) not in made), f"cachedContents/replay{len(made)}")
        made[_id_of(name)], answer = body | {"name": name}, {"name": name, "model": body.get("model")}
    return sys.modules["google.genai.types"].HttpResponse(headers={}, body=json.dumps(answer))


def _id_of(name: str) -> str:
    return name.rpartition("/")[2]


SEAMS = [
    Seam("google.genai._api_client", f"BaseApiClient.{method}", wrapper, "the contents of Gemini's caches")
    for method, wrapper in (("request", _request), ("async_request", _request_async))
]
