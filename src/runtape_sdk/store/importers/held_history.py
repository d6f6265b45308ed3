"""Puts back the history that a provider held, as behind `previous_response_id`, from earlier calls in the same file."""

from dataclasses import replace

from runtape_sdk.core.data import Json
from runtape_sdk.store.importers.calls import LoggedCall
from runtape_sdk.store.importers.dialects import (
    CHAT,
)
from runtape_sdk.wire.base import Turn, objects
from runtape_sdk.wire.formats import wire_format


def follow_responses(calls: list[LoggedCall]) -> None:
    """Makes each call that points at an earlier response follow that response's call. Oldest first."""
    answered: dict[str, LoggedCall] = {}
    named: dict[int, dict[str, Json]] = {}  # for the latest call of each chain, what `_named_before` gives
    for call in calls:
        if not (call.messages or call.follows) or call.wire == CHAT:
            continue
        response = call.whole_response()
        if held := wire_format(call.wire).held_ids(call.request()[0]):
            before = answered.get(held[0])
            known = named.pop(id(before), None) if response else None
            named[id(call)] = _put_back(call, before, _named_before(before) if known is None else known)
        if response and not call.missing:
            answered[str(response.get("id"))] = call


def _put_back(call: LoggedCall, before: LoggedCall | None, named: dict[str, Json]) -> dict[str, Json]:
    """Gives the call the messages that it adds to those of `before`, and returns `named` with those of `before`.

    So that the work does not grow with the chain, the format is shown only the part of the history that bears on the
    new messages: the last call's own, and any item whose id comes again.
    """
    wire, request, turns = wire_format(call.wire), call.request()[0], list[Turn]()
    key, last, repeated = wire.history_field, list[Json](), list[Json]()
    if before:
        sent, response = before.request()[0], before.whole_response() or {}
        last = [message for _, message in objects(sent.get(key))]
        new = _by_id([*(item for _, item in objects(response.get("output"))), *request[key]])
        repeated = [named[name] for name in new if name in named]
        turns = [Turn(sent | {key: [*repeated, *last]}, response)]
    rebuilt = wire.rebuild(request, turns, None)
    if rebuilt.request is not request:
        history = rebuilt.request[key][len(repeated) :]
        earlier, added = history[: len(last)], history[len(last) :]
        if before and earlier != last:  # as when Anthropic's format takes out the cache marks of earlier turns
            call.missing += before.request()[1]
            before = replace(before, messages=earlier, verbatim=True)
        call.follows, call.settings, call.verbatim = before, {}, True
        call.take_request(rebuilt.request | {key: added})
        call.messages = [message for message in added if message.keys() & {"role", "type"}]
        for name, item in _by_id(earlier).items():
            named.setdefault(name, item)
    call.missing += rebuilt.missing
    if rebuilt.unseen_start:
        call.missing.append(f"the start of conversation {rebuilt.unseen_start}, which the provider holds")
    return named


def _named_before(call: LoggedCall | None) -> dict[str, Json]:
    """The items that have an id, in the history that comes before the call's own messages."""
    return _by_id(call.follows.whole().messages or []) if call and call.follows else {}


def _by_id(items: list[Json]) -> dict[str, Json]:
    """The first item with each id."""
    return {str(item["id"]): item for item in reversed(items) if "id" in item}
