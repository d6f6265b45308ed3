from contextlib import ExitStack

import pytest

from runtape_sdk.testing import text_reply
from tests.conformance.story import text_of
from tests.support.chat_server import ChatServer


@pytest.fixture
def scripted():
    """A stand-in that makes one reply of the script in each turn, and then repeats the last result."""

    def serve(*script, kind=ChatServer):
        def rule(request):
            turn = sum(message["role"] == "assistant" for message in request["messages"])
            return script[turn]() if turn < len(script) else text_reply(f"Done: {text_of(request['messages'][-1])}")

        return stack.enter_context(kind(rule))

    with ExitStack() as stack:
        yield serve
