import pytest

from runtape_sdk.capture import shield
from tests.support.chat_server import ChatServer


@pytest.fixture
def server():
    with ChatServer() as running:
        yield running


@pytest.fixture(autouse=True)
def warn_afresh(monkeypatch):
    monkeypatch.setattr(shield, "_warned", set())
