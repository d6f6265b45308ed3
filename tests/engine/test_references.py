import json

import pytest

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply, text_reply
from tests.support import stories
from tests.support.chat_server import ChatServer


@pytest.fixture
def paid():
    """A run whose model asks for two payments at once, which the agent makes in the other order."""
    calls = [call_reply("pay", amount=amount)["tool_calls"][0] for amount in (10, 99)]
    made = []
    pay = runtape.tool(lambda amount: made.append(amount), name="pay")
    with ChatServer(lambda _: {"role": "assistant", "content": None, "tool_calls": calls}) as server:
        with runtape.trace("payer") as run:
            server.client().chat.completions.create(model="stand-in", messages=stories.conversation())
            pay(99)
            pay(10)
        server.rule = lambda _: call_reply("pay", amount=99)
        yield run
    assert made == [99, 10]


def test_every_kind_of_reference_leads_to_the_model_call(paid):
    root, model, tool, _ = paid.steps
    for reference in (model, tool, tool.span_id, tool.span_id[:7].upper(), "tool:pay", root.span_id, paid.id, paid):
        assert runtape.replay(reference).model_step.span_id == model.span_id


def test_among_parallel_calls_the_check_follows_the_one_referred_to(paid):
    _, model, of_99, of_10 = paid.steps
    references = (of_99, of_10, "tool:pay", model.reply.calls[0].id, model)
    assert [runtape.replay(reference).sample(2).rate.hits for reference in references] == [2, 0, 2, 0, 0]


def test_an_unknown_reference_lists_the_nearest(paid):
    with pytest.raises(runtape.RuntapeError, match=r"nearest:\s+tool:pay"):
        runtape.replay("tool:pya")
    span_id = paid.steps[2].span_id
    with pytest.raises(runtape.RuntapeError, match=rf"nearest:\s+{span_id}"):
        runtape.replay(span_id[:-1] + ("1" if span_id[-1] == "0" else "0"))


def test_an_ambiguous_prefix_lists_what_it_fits():
    with runtape.trace() as run:
        for _ in range(17):
            runtape.tool(lambda: None, name="noop")()
    firsts = [step.span_id[0] for step in run.steps]
    with pytest.raises(runtape.RuntapeError, match=r"fits \d+ steps(.|\n)*noop"):
        runtape.replay(max(firsts, key=firsts.count))


def test_an_empty_store_says_how_to_begin():
    with pytest.raises(runtape.RuntapeError, match=r"@runtape\.trace"):
        runtape.replay("tool:pay")


def test_a_text_reply_needs_a_check():
    with ChatServer() as server:
        point = stories.record(server, reply=text_reply("It is lost."))
        with pytest.raises(runtape.RuntapeError, match="no safe default check"):
            point.ablate()
        assert not server.requests


def test_a_plain_log_is_diagnosed_once_it_has_a_model_and_tools(tmp_path):
    log = tmp_path / "log.json"
    log.write_text(json.dumps([*stories.conversation(), stories.bad_call() | {"logged_at": 5}]))
    with pytest.raises(runtape.RuntapeError, match=r"model=.* and .*tools="):
        runtape.replay("tool:reroute", run=runtape.runs(log)).ablate()
    (run,) = runtape.runs(log, tools=stories.TOOLS, model="stand-in")
    with ChatServer(stories.rule()) as server:
        report = runtape.replay(run.steps[-1].span_id).ablate(base_url=server.base_url)
    assert stories.named(report) == [stories.PLANTED]
