"""What a user is told before an operation spends, and the cap over all of them."""

import io
import json
import sys

import pytest

import runtape_sdk as runtape
from runtape_sdk import Budget
from runtape_sdk.cli.output import progress_bar
from runtape_sdk.core.budget import Bill
from runtape_sdk.testing import text_reply
from tests.support import stories
from tests.support.chat_server import ChatServer


@pytest.fixture
def server():
    with ChatServer(stories.rule()) as running:
        yield running


@pytest.fixture
def dear(server, monkeypatch):
    """A recorded call of a stand-in whose every request costs most of a dollar."""
    monkeypatch.setenv("RUNTAPE_PRICES", "dear=2000/2000")
    return stories.record(server, model="dear", max_tokens=300)


def typing(monkeypatch, answer):
    keyboard = io.StringIO(answer)
    monkeypatch.setattr(keyboard, "isatty", lambda: True)
    monkeypatch.setattr(sys, "stdin", keyboard)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)


@pytest.mark.filterwarnings("error::UserWarning")
def test_python_warns_before_it_sends_and_not_of_what_is_cheap_or_cached(server, dear):
    with pytest.raises(UserWarning, match=r"likely to cost about \$\d\d"):
        dear.ablate()
    assert not server.requests
    dear.sample(2)
    dear.sample(90, budget=Budget(money=3))
    with pytest.warns(UserWarning, match="likely to cost") as caught:
        dear.sample(90)
    assert caught[0].filename == __file__
    assert dear.sample(90).bill.samples == 0


def test_an_operation_that_turns_out_dear_warns_as_it_passes_the_sum(server, monkeypatch):
    monkeypatch.setenv("RUNTAPE_PRICES", "thinker=0/100")
    point = stories.record(server, model="thinker")
    choice = {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
    server.interfere = lambda _: (200, {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 4000}})
    with pytest.warns(UserWarning, match=r"has cost \$\d+\.\d\d so far"):
        point.sample(20, concurrency=1)


@pytest.mark.parametrize(("answer", "goes_on"), [("y\n", True), ("\n", False), ("", False)])
def test_the_command_asks_on_a_terminal(server, dear, cli, monkeypatch, answer, goes_on):
    typing(monkeypatch, answer)
    code, _, errors = cli("ablate", dear.step.span_id, "--budget", 10)
    assert "Go on?" in errors and bool(server.requests) == goes_on
    assert goes_on or (code == 3 and "Nothing was sent" in errors)


@pytest.mark.parametrize("flags", [["--yes"], []])
def test_the_command_does_not_ask_with_yes_or_without_a_terminal(server, dear, cli, monkeypatch, flags):
    if flags:
        typing(monkeypatch, "n\n")
    _, _, errors = cli("ablate", dear.step.span_id, "--budget", 10, *flags)
    assert server.requests and "Go on?" not in errors and ("likely to cost" in errors) == (not flags)


def test_the_cap_limits_every_operation_and_a_whole_command(server, cli, monkeypatch):
    point = stories.record(server, model="gpt-4o")
    monkeypatch.setenv("RUNTAPE_MAX_MONEY", "0.005")
    for samples in (point.sample(99, cache=False), point.sample(99, cache=False, budget=Budget(money=4))):
        assert samples.stopped == "budget" and 0 < samples.bill.money <= 0.005
    monkeypatch.setenv("RUNTAPE_MAX_MONEY", "0.02")
    printed = json.loads(cli("fix", point.step.span_id, "--json", "--no-cache")[1])
    assert printed["fixes"]["stopped"] == "budget"
    assert 0.01 < sum(printed[part]["bill"]["money"] or 0 for part in ("diagnosis", "fixes")) <= 0.02


@pytest.mark.parametrize(
    ("cap", "model", "message"),
    [
        *((cap, "gpt-4o", "RUNTAPE_MAX_MONEY must be a number") for cap in ("$5", "-1", "nan", "inf", "1,5")),
        ("5", "gpt-99", 'not known.*RUNTAPE_PRICES="gpt-99=.*unset RUNTAPE_MAX_MONEY'),
    ],
)
def test_a_cap_that_cannot_hold_stops_the_operation_before_it_sends(server, monkeypatch, cap, model, message):
    point = stories.record(server, model=model)
    monkeypatch.setenv("RUNTAPE_MAX_MONEY", cap)
    with pytest.raises(runtape.BadOption, match=message):
        point.sample(1)
    assert not server.requests


def test_a_stop_says_what_keeps_a_second_go_from_getting_further(dear, monkeypatch):
    assert "not cached" in str(dear.sample(5, budget=1, cache=False)) and "not cached" not in str(
        dear.sample(5, budget=1)
    )
    monkeypatch.setenv("RUNTAPE_MAX_MONEY", "0.01")
    cap, too_small = dear.sample(5).data.notes
    assert cap == "RUNTAPE_MAX_MONEY limits each operation to $0.01." and "too small for the next request" in too_small


def test_the_progress_bar_shows_money(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress_bar(600) as progress:
        progress("searching", Bill(samples=12, money=1.234))
    assert "$1.23" in capsys.readouterr().err


def test_each_dry_run_gives_the_likely_cost_and_the_most(server):
    @runtape.trace
    def agent():
        server.client().chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Plan."}])

    server.rule, rule = lambda _: text_reply("Go north."), server.rule
    agent()
    server.rule = lambda request: rule(request) if "tools" in request else text_reply("Go south.")
    whole_run, point = runtape.replay(runtape.load()), stories.record(server, model="gpt-4o", max_tokens=500)
    report = point.ablate(cache=False)
    operations = [
        lambda **options: point.sample(30, cache=False, **options),
        lambda **options: point.ablate(**options) if options else report,
        lambda **options: runtape.triage([point.step], cache=False, **options),
        lambda **options: whole_run.resume(agent, **options),
        report.fix,
    ]
    for operation in operations:
        dry, real = operation(dry_run=True), operation().bill
        likely, most = dry.bill.likely, dry.bill.most
        assert likely.money / 4 < real.money < likely.money * 4 and real.money < most.money
        assert f"${likely.money:.4f}" in str(dry) and "At most" in str(dry)
        assert dry.bill.model_dump()["likely"]["money"] == likely.money and "likely" not in real.model_dump()
        capped = operation(dry_run=True, budget=Budget(money=likely.money / 2)).bill
        assert capped.likely.money == pytest.approx(likely.money / 2) == capped.most.money
