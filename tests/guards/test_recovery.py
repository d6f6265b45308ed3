import asyncio
import errno
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import uuid
from types import SimpleNamespace

import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk import ReplayMiss
from runtape_sdk.guards import BudgetExceeded, InDoubt, Policy, recover, unfinished
from tests.guards.clerk import killed_after, killed_at, lines_of, tools_of
from tests.support.paths import PROJECT

SECRET = "sk-proj-" + "a1B2" * 12


@pytest.fixture
def shop(clerk):
    """A run that has priced, paid and mailed. `done` lists the real calls made since."""
    shop = SimpleNamespace(done=[], on_pay=lambda: None)

    @runtape.tool
    def price():
        shop.done.append("price")
        return 40

    @runtape.tool(mutates=True)
    def pay(amount):
        shop.done.append("pay")
        shop.on_pay()
        return f"paid {amount}"

    @runtape.tool(mutates=True, idempotent=True)
    def mail():
        shop.done.append("mail")
        return "mailed"

    clerk.plan = [("price", {}), ("pay", {"amount": "$last"}), ("mail", {})]
    shop.tools = price, pay, mail
    shop.agent = clerk.agent(*shop.tools, metadata={"customer": 7})
    shop.answer, shop.run = shop.agent("Buy."), runtape.load()
    shop.done.clear()
    clerk.requests.clear()
    return shop


def test_real_kills_lose_no_finished_step_and_repeat_no_side_effect():
    command = [sys.executable, PROJECT / "benchmarks/kills.py", "--kills", "4"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["kills"] == 4


def test_a_run_goes_on_in_its_own_file_and_can_be_replayed_whole(shop, clerk):
    run = killed_at(shop.run, "execute_tool pay")
    assert (run.failure, [each.id for each in unfinished()]) == ("crashed", [run.id])
    recovered = recover(run.id[:8], shop.agent)
    assert (recovered.value, shop.done, len(clerk.requests)) == (shop.answer, ["mail"], 2)
    (stored,) = runtape.runs()
    assert (stored.id, stored.failure, stored.recoveries, stored.metadata) == (run.id, None, 1, {"customer": 7})
    assert [step.recovery for step in stored.steps[1:]] == [0, 0, 0, 0, 1, 1, 1]
    assert (stored.steps[0].attributes["runtape.model_calls"], unfinished()) == (4, [])
    assert runtape.replay(stored.steps[0]).resume(shop.agent, live=False).value == shop.answer
    with pytest.raises(runtape.RuntapeError, match="nothing to recover"):
        recover(run, shop.agent)


def test_a_recovery_that_is_killed_is_recovered_and_torn_lines_do_no_harm(shop):
    run = killed_after(shop.run, 2, torn=90)
    recover(run, shop.agent)
    assert shop.done == ["price", "pay", "mail"]
    run = killed_after(run, len(lines_of(run)) - 5, torn=40)
    recovered = recover(run, shop.agent)
    assert (recovered.value, recovered.recoveries, shop.done[3:]) == (shop.answer, 2, ["mail"])


def test_a_mutating_call_without_an_end_is_in_doubt_and_nothing_runs(shop, clerk):
    run = killed_at(shop.run, "started pay")
    before = run.path.read_bytes()
    with pytest.raises(InDoubt, match=r'pay\(amount="40"\)') as doubt:
        recover(run, shop.agent)
    assert [step.failure for step in doubt.value.steps] == [run.failure] == ["in_doubt"]
    assert (shop.done, clerk.requests, run.path.read_bytes()) == ([], [], before)


def test_the_user_says_that_it_happened_and_the_tape_remembers(shop):
    run = killed_at(shop.run, "started pay")
    recovered = recover(run, shop.agent, results={run.steps[-1].span_id: "paid by hand"})
    assert (recovered.value, shop.done) == ("40 | paid by hand | mailed", ["mail"])
    assert recover(killed_at(run, "execute_tool pay"), shop.agent).value == recovered.value


def test_the_user_says_that_it_did_not_and_a_second_kill_puts_it_in_doubt_again(shop):
    run = killed_at(shop.run, "started pay")
    assert recover(run, shop.agent, rerun=[run.steps[-1].span_id]).value == shop.answer
    assert shop.done == ["pay", "mail"]
    with pytest.raises(InDoubt):
        recover(killed_at(run, "started pay", -1), shop.agent)


def test_an_idempotent_call_without_an_end_runs_again_and_a_note_says_so(shop):
    recovered = recover(killed_at(shop.run, "started mail"), shop.agent)
    assert shop.done == ["mail"] and "idempotent" in recovered.notes[0]


def test_a_finished_side_effect_cannot_be_asked_for_again(shop):
    run = killed_at(shop.run, "execute_tool pay")
    for reference, why in ((run.steps[-1].span_id, "repeat its effect"), ("pay", "id of one tool step")):
        with pytest.raises(runtape.RuntapeError, match=why):
            recover(run, shop.agent, rerun=[reference])


def test_an_interrupted_call_is_in_doubt(shop):
    def interrupt():
        raise KeyboardInterrupt

    shop.on_pay = interrupt
    with pytest.raises(KeyboardInterrupt):
        shop.agent("Buy.")
    with pytest.raises(InDoubt):
        recover(runtape.load(), shop.agent)


def test_a_run_that_an_outage_ended_goes_on(shop, clerk):
    clerk.interfere = lambda request: len(request["messages"]) > 4 and (503, {"error": {"message": "down"}})
    with pytest.raises(openai.InternalServerError):
        shop.agent("Buy.")
    run = runtape.load()
    assert recover(run, shop.agent).failure == run.failure == "model_error"
    killed_at(run, "started agent", -1)
    assert [each.id for each in unfinished()] == [run.id]
    clerk.interfere = None
    assert (recover(run, shop.agent).value, shop.done) == (shop.answer, ["price", "pay", "mail"])


def test_the_budget_is_the_whole_runs_and_can_be_raised(shop, clerk):
    run = killed_at(shop.run, "execute_tool pay")
    assert isinstance(recover(run, clerk.agent(*shop.tools, budget=5)).exception, BudgetExceeded)
    recovered = recover(run, clerk.agent(*shop.tools, budget=7))
    assert (recovered.value, recovered.spent.steps, shop.done) == (shop.answer, 7, ["mail"])


def test_a_policy_holds_in_a_recovery_and_cannot_be_dropped(shop, clerk):
    guarded = clerk.agent(*shop.tools, policy=Policy(tools=["price"]))
    guarded("Buy.")
    run = killed_at(runtape.load(), "execute_tool pay")
    with pytest.raises(runtape.RuntapeError, match="had a policy"):
        recover(run, shop.agent)
    assert (recover(run, guarded).value, shop.done) == ("40 | blocked | blocked", ["price"])


def test_a_live_run_is_not_recovered_and_two_recoveries_exclude_each_other(shop):
    refusals = []

    def try_to_recover():
        with pytest.raises(runtape.RuntapeError) as refusal:
            recover(runtape.load(), shop.agent)
        refusals.append((str(refusal.value), unfinished()))

    shop.on_pay = try_to_recover
    shop.agent("Buy.")
    assert recover(killed_at(runtape.load(), "execute_tool price"), shop.agent).value == shop.answer
    assert f"still going on, in process {os.getpid()}" in refusals[0][0] and "Another recovery" in refusals[1][0]
    assert [waiting for _, waiting in refusals] == [[], []]


def test_a_changed_request_stops_it_unless_that_is_allowed(shop, clerk):
    run, clerk.system = killed_at(shop.run, "execute_tool pay"), "It is Tuesday."
    with pytest.raises(ReplayMiss, match="Tuesday"):
        recover(run, shop.agent)
    assert (len(unfinished()), shop.done) == (1, [])
    assert (recover(run, shop.agent, strict=False).value, shop.done) == (shop.answer, ["mail"])


def test_a_finished_call_with_fresh_arguments_does_not_pass_for_a_new_one(shop):
    agent = runtape.trace(lambda: shop.tools[1](uuid.uuid4().hex))
    agent()
    run = killed_at(runtape.load(), "execute_tool pay")
    for _ in range(2):
        with pytest.raises(ReplayMiss, match="may be a call that has already happened"):
            recover(run, agent)
    assert shop.done == ["pay"]


def test_a_call_that_the_tape_missed_does_not_pass_for_a_new_one(shop, clerk):
    @runtape.trace
    def agent():
        worker = threading.Thread(target=shop.tools[1], args=(1,))
        worker.start()
        worker.join()
        return clerk.client().chat.completions.create(model="m", messages=[{"role": "user", "content": "Paid."}]).id

    agent()
    with pytest.raises(ReplayMiss, match="already happened"):
        recover(killed_after(runtape.load(), 2), agent)
    assert shop.done == ["pay"]


def test_a_stored_sample_of_a_run_that_was_killed_twice_is_recovered(store):
    @runtape.trace("billing")
    def agent():
        return [runtape.tool("pay", mutates=True)(lambda order: f"paid {order} today")(order) for order in (1, 2, 3)]

    (store / "runs").mkdir(parents=True)
    run = runtape.load(shutil.copy(PROJECT / "tests/data/killed-twice.jsonl", store / "runs"))
    assert [(step.recovery, step.failure) for step in tools_of(run)] == [(0, None), (1, None), (1, "in_doubt")]
    assert recover(run, agent, rerun=[run.steps[-1].span_id]).value == ["paid 1", "paid 2", "paid 3 today"]


def test_a_tool_that_is_not_on_the_tape_is_not_run_again_unasked(clerk):
    paid = []

    def pay():
        paid.append(1)

    clerk.plan = [("pay", {})]
    agent = clerk.agent(pay)
    agent("Buy.")
    with pytest.raises(runtape.RuntapeError, match="Decorate pay"):
        recover(killed_after(runtape.load(), 2), agent)
    assert paid == [1]
    assert (recover(runtape.load(), agent, live_tools=["pay"]).value, paid) == ("None", [1, 1])


def test_steps_inside_an_unfinished_tool_and_a_sub_agent_come_from_the_tape(shop, clerk):
    delegate = runtape.tool("delegate")(shop.agent)
    boss = runtape.trace("boss")(lambda: delegate("Buy."))
    boss()
    whole = runtape.load()
    recovered = recover(killed_at(whole, "execute_tool pay"), boss)
    assert (recovered.value, shop.done[3:]) == (shop.answer, ["mail"])
    assert [(s.name, s.parent_id, s.finished) for s in recovered.steps] == [
        (s.name, s.parent_id, True) for s in whole.steps
    ]


def test_of_parallel_model_calls_only_the_unfinished_one_is_sent_again(clerk):
    @runtape.trace
    async def agent():
        second_is_done = asyncio.Event()

        async def hold_first(request):
            if b"first" in request.content:
                await second_is_done.wait()

        async def ask(text):
            await client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}])
            second_is_done.set()

        http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [hold_first]}, verify=False)
        async with clerk.client(openai.AsyncOpenAI, http_client=http) as client:
            await asyncio.gather(ask("first"), ask("second"))

    asyncio.run(agent())
    assert recover(killed_after(runtape.load(), 2), agent).exception is None
    assert [request["messages"][0]["content"] for request in clerk.requests] == ["second", "first", "first"]


@pytest.mark.parametrize(("make", "why"), [(lambda: SECRET, "secret"), (lambda: sqlite3.connect(":memory:"), "stored")])
def test_no_real_tool_gets_a_stand_in_for_what_the_tape_lacks(make, why):
    got = []
    log_in, use = runtape.tool("log_in")(make), runtape.tool("use", mutates=True)(lambda key: got.append(key))
    agent = runtape.trace(lambda: use(log_in()))
    agent()
    run = killed_at(runtape.load(), "execute_tool log_in")
    with pytest.raises(runtape.RuntapeError, match=why):
        recover(run, agent)
    recover(run, agent, rerun=[tools_of(run)[0].span_id])
    assert len(got) == 2 and type(got[1]) is type(got[0]) and "REDACTED" not in str(got[1])
    assert SECRET not in run.path.read_text()


def fill_the_disk(monkeypatch, from_line):
    write = os.write

    def full(descriptor, data):
        if from_line in bytes(data):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", full)


def test_a_tape_with_a_gap_is_refused(shop, monkeypatch):
    damaged = killed_at(shop.run, "execute_tool mail")
    damaged.path.write_bytes(damaged.path.read_bytes().replace(b'"name":"execute_tool pay"', b"\0\0"))
    with pytest.raises(runtape.RuntapeError, match=r"Line 6 .* is damaged"):
        recover(damaged, shop.agent)
    fill_the_disk(monkeypatch, b' pay"')
    shop.agent("Buy.")
    with pytest.raises(runtape.RuntapeError, match="could not be written"):
        recover(killed_at(runtape.load(), "execute_tool price"), shop.agent)


def test_a_recovery_does_not_mutate_when_it_cannot_note_that_first(shop, monkeypatch):
    run = killed_at(shop.run, "execute_tool price")
    fill_the_disk(monkeypatch, b"started pay")
    with pytest.raises(runtape.RuntapeError, match="could not be noted"):
        recover(run, shop.agent)
    assert shop.done == []


def test_the_start_of_a_mutating_call_is_synced_before_its_body_runs(shop, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: shop.done.append("sync"))
    shop.agent("Buy.")
    assert shop.done == ["price", "sync", "sync", "pay", "sync", "sync", "mail", "sync"]  # the first has the folder's


def test_a_replay_and_another_agent_are_refused(shop):
    replayed = runtape.replay(shop.run.steps[0]).resume(shop.agent, live=False)
    with pytest.raises(runtape.RuntapeError, match="is a replay"):
        recover(killed_after(replayed, 2), shop.agent)
    with pytest.raises(runtape.RuntapeError, match="is a call of"):
        recover(killed_after(shop.run, 2), runtape.trace(lambda task: None))


def test_a_function_that_never_calls_the_agent_leaves_the_run_to_be_recovered(shop):
    run = killed_at(shop.run, "execute_tool price")
    with pytest.raises(runtape.RuntapeError, match="It is still unfinished"):
        recover(run, lambda task: "the wrong function")

    assert recover(run, lambda task: shop.agent(task)).value == shop.run.steps[0].result


def test_the_command_lists_reports_a_doubt_and_recovers(shop, cli, monkeypatch):
    monkeypatch.setattr("runtape_sdk.cli.options.import_object", lambda name: shop.agent)
    run = killed_at(shop.run, "started pay")
    assert [(row["id"], row["failure"]) for row in json.loads(cli("recover", "--json")[1])] == [(run.id, "in_doubt")]
    assert cli("recover", run.id)[0] == 2
    code, printed, _ = cli("recover", run.id, "--agent", "shop:agent", "--json")
    assert (code, shop.done) == (3, [])
    said = f"{json.loads(printed)['in_doubt'][0]['span_id']}=paid"
    code, printed, _ = cli("recover", run.id, "--agent", "shop:agent", "--result", said)
    assert code == 0 and "40 | paid | mailed" in printed
    assert "No run is waiting" in cli("recover")[1]
