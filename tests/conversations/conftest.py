import pytest

import runtape_sdk as runtape
from runtape_sdk.capture import own_errors


@pytest.fixture(autouse=True)
def warn_afresh(monkeypatch):
    monkeypatch.setattr(own_errors, "_warned", set())


@runtape.tool
def refund(order):
    if order == "broken":
        raise ConnectionError("The bank is down.")
    return "ok"


@runtape.trace(conversation=lambda chat_id, **_: chat_id, metadata=lambda user: {"user": user})
def chat_turn(chat_id, message, user="u-1"):
    """A turn without a model. "Refund X" calls the tool, and a failure of that is handled."""
    if not message.startswith("Refund "):
        return "Noted."
    try:
        return refund(message.removeprefix("Refund "))
    except ConnectionError:
        return "Try again later."


@pytest.fixture
def turn():
    return chat_turn


def said(runs):
    return [run.steps[0].arguments["message"] for run in runs]
