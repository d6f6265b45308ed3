import pytest

from tests.support.chat_server import ChatServer
from tests.triage import depot


@pytest.fixture
def log(tmp_path):
    return depot.write(tmp_path / "failures.jsonl", depot.MIXED)


@pytest.fixture
def server():
    with ChatServer(depot.model()) as serving:
        yield serving
