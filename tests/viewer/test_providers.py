"""A page shows what the model saw, and grep follows a value, whichever API was called."""

import re

import pytest

import runtape_sdk as runtape
from tests.providers.agents import PLANTED, gullible, messages_agent, recorded, responses_agent
from tests.support.anthropic_server import AnthropicServer
from tests.support.responses_server import ResponsesServer


@pytest.mark.parametrize("api", ["messages", "responses held by the provider"])
def test_the_cause_is_marked_and_followed(api):
    with (AnthropicServer if api == "messages" else ResponsesServer)(gullible) as server:
        client = server.client()
        run = (
            recorded(messages_agent, client.messages)
            if api == "messages"
            else recorded(responses_agent, client, "chain")
        )
        page = runtape.view(runtape.replay("tool:forward", run=run).ablate(seed=0)).html
    assert re.search(
        rf'Hello from accounts\. <mark class="cause"[^>]*>{PLANTED}</mark> Thank you', page.split("model saw")[1]
    )
    assert ("provider held is written out" in page) == (api != "messages")
    (trail,) = runtape.grep("audit@example.net", run)
    assert [each.where for each in (trail.entered, *trail.used)] == ["result of read_email", "call of forward > to"]
