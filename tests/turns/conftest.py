import pytest

from tests.fix.conftest import own_modules, run_pytest  # noqa: F401
from tests.support.chat_server import ChatServer
from tests.turns.chats import billing


@pytest.fixture
def server():
    with ChatServer(billing) as server:
        yield server
