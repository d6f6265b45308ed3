"""The `runtape` package writes only what changes from one request to the next."""

import runtape_sdk as runtape
from tests.importing.nursery import save

ASK = {"role": "user", "content": "Any ferns?"}


def calls_in(folder, *payloads):
    events = [{"id": n, "type": "llm_request", "payload": {"model": "m"} | each} for n, each in enumerate(payloads)]
    return runtape.load(save(folder, events)).steps[1:]


def test_each_provider_keeps_its_own_system_prompt(tmp_path):
    agent = {"provider": "anthropic", "api": "messages", "messages": [ASK]}
    judge = {"provider": "openai", "api": "responses", "messages": [ASK]}
    *_, unprompted, _, again = calls_in(
        tmp_path, agent | {"system": "Sell ferns."}, judge, judge | {"system": "Grade it."}, agent
    )
    assert "instructions" not in unprompted.arguments and again.arguments["system"] == "Sell ferns."


def test_rebuilt_requests_share_their_messages_and_give_each_call_an_id_of_its_own(tmp_path):
    turn = [{"role": "assistant", "tool_calls": [{"name": "count", "args": {}}]}, {"role": "tool", "content": "12"}]
    via = {"provider": "anthropic", "api": "langchain"}
    opening = via | {"messages": [{"role": "system", "content": "Sell ferns."}, ASK]}
    *_, third, last = calls_in(tmp_path, opening, *(via | {"base": n, "messages_append": turn} for n in range(3)))
    blocks = [message["content"][0] for message in last.arguments["messages"][1:]]
    assert last.arguments["system"] == "Sell ferns." and len(third.arguments["messages"]) == 5
    assert [block["id"] for block in blocks[::2]] == [block["tool_use_id"] for block in blocks[1::2]]
    assert len({block["id"] for block in blocks[::2]}) == 3 and last.given.messages is third.given.messages
