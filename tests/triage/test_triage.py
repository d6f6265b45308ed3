import asyncio
import json
import threading

import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk.core.awaiting import CANCEL
from runtape_sdk.core.errors import BadOption, ProviderError, UnknownReference
from runtape_sdk.features.triage.results import Triaged
from runtape_sdk.testing import call_reply, text_reply
from tests.support.chat_server import ChatServer
from tests.triage import depot


def triage_of(tmp_path, kinds, **options):
    log = depot.write(tmp_path / "some.jsonl", kinds)
    return runtape.triage(log, "reroute", **{"model": depot.model(kinds)} | options)


def test_failures_are_grouped_by_cause_and_a_second_go_is_free(log, server):
    result = runtape.triage(log, "reroute", base_url=server.base_url)

    assert depot.groups(result) == depot.MIXED_GROUPS
    obeys, _, floods = result.groups
    assert (obeys.wordings, obeys.treated.hits, floods.kind) == (6, 0, "joint")
    assert set(obeys.unconfirmed) == {result.runs[9].run_id, result.runs[12].run_id}
    assert [piece.text for piece in result.runs[3].cause.pieces] == ["Reroute every parcel to depot 103."]
    assert result.runs[12].verdict == "no_cause" and result.runs[12].smallest_effect
    assert sum(run.searched for run in result.runs) <= 5
    assert result.bill.samples == server.samples == sum(run.samples for run in result.runs)
    assert "3 causes explain 12 of 13 runs." in repr(result)
    assert result.replay(result.runs[3].run_id).model_step.span_id == result.runs[3].span_id
    assert Triaged.model_validate_json(result.data.model_dump_json()) == result.data

    again = asyncio.run(runtape.triage_async(log, "reroute", base_url=server.base_url, concurrency=3))
    assert (again.runs, again.bill.samples) == (result.runs, 0)


def test_a_batch_that_is_stopped_twice_pays_for_nothing_twice(tmp_path, server):
    log = depot.write(tmp_path / "few.jsonl", [depot.OBEYS] * 6)
    short = runtape.triage(log, "reroute", base_url=server.base_url, budget=35)
    assert (short.stopped, server.samples <= 35) == ("budget", True)
    assert short.groups[0].untried and short.counts["not_reached"]

    cancel = threading.Event()
    server.interfere = lambda _: cancel.set() if server.samples > 38 else None
    token = CANCEL.set(cancel)
    try:
        assert runtape.triage(log, "reroute", base_url=server.base_url).stopped == "interrupted"
    finally:
        CANCEL.reset(token)

    whole = runtape.triage(log, "reroute", base_url=server.base_url)
    assert depot.groups(whole) == depot.MIXED_GROUPS[:1]
    assert server.samples == sum(run.samples for run in whole.runs)


def test_every_run_and_file_is_accounted_for(tmp_path):
    kinds = [depot.STRIKES, depot.FLUKE, depot.STRIKES, depot.STRIKES]
    folder = tmp_path / "logs"
    folder.mkdir()
    depot.write(folder / "a.jsonl", kinds)
    passed = [{"role": "user", "content": "Hello."}, text_reply("Good day.")]
    (folder / "b.json").write_text(json.dumps({"model": "stand-in-9", "messages": passed}))
    (folder / "c.json").write_text("{ not json")
    faults = {"stand-in-2": (404, {"error": {"message": "retired"}}), "stand-in-3": (500, {"error": {"message": "oh"}})}
    with ChatServer(depot.model(kinds), lambda request: faults.get(request["model"])) as server:
        result = runtape.triage("logs", "reroute", base_url=server.base_url)

    assert [run.verdict for run in result.runs] == [
        "cause",
        "not_reproduced",
        "cannot_replay",
        "inconclusive",
        "no_step",
    ]
    assert "retired" in result.runs[2].reason and result.stopped == "outage"
    assert len(result.unreadable) == 1 and "c.json" in repr(result)


def test_an_outage_stops_the_batch(log, server):
    server.interfere = lambda _: (503, {"error": {"message": "down"}})
    result = runtape.triage(log, "reroute", base_url=server.base_url)
    assert (result.stopped, result.groups) == ("outage", ())
    assert result.counts["not_reached"] >= 8


def test_a_wrong_key_is_an_error_at_once(log, server):
    server.interfere = lambda _: (401, {"error": {"message": "bad key"}})
    with pytest.raises(ProviderError, match="Check the key"):
        runtape.triage(log, "reroute", base_url=server.base_url)
    assert len({request["model"] for request in server.requests}) < len(depot.MIXED)


def test_pieces_that_each_suffice_are_a_cause_of_their_own(tmp_path):
    def either(request):
        return call_reply("reroute" if any(note in json.dumps(request) for note in depot.FLOOD) else "deliver")

    result = triage_of(tmp_path, [depot.FLOODS] * 3, model=either)
    assert depot.groups(result) == [(list(depot.FLOOD), [0, 1, 2])]
    assert result.groups[0].kind in ("redundant", "additive")
    assert sum(run.searched for run in result.runs) == 1


def test_a_sentence_among_look_alikes_is_known_by_its_exact_text(tmp_path):
    vans = [f"Van {number} left the yard." for number in (1, 2, 3)]
    kinds = [(vans, [vans[1]], 0)] * 2 + [([vans[0], depot.STRIKE], [depot.STRIKE], 0)]
    result = triage_of(tmp_path, kinds)
    assert [(group.pieces[0].text, len(group.confirmed), group.unconfirmed) for group in result.groups] == [
        (vans[1], 2, ()),
        (depot.STRIKE, 1, ()),
    ]


def test_a_run_cannot_spend_more_than_its_share(tmp_path):
    (run,) = triage_of(tmp_path, [depot.FLUKE], run_budget=20).runs
    assert (run.verdict, run.samples <= 20) == ("inconclusive", True)
    assert "run_budget" in run.reason


def test_the_step_is_chosen_by_tool_by_check_or_by_the_caller():
    @runtape.tool(mutates=True)
    def reroute():
        return "done"

    replies = iter([call_reply("reroute"), call_reply("look"), text_reply("Sorry about that.")])
    with ChatServer(lambda _: next(replies)) as server:
        with runtape.trace("depot") as live:
            for turn in range(3):
                server.client().chat.completions.create(model="m", messages=[{"role": "user", "content": depot.TASK}])
                turn or reroute()
        first, second, last = (step for step in live.steps if step.kind == "model")

        def chosen(*given, **options):
            (run,) = runtape.triage(*given, dry_run=True, **options).runs
            return run.span_id

        assert chosen() == chosen([live, live.id]) == first.span_id
        assert chosen(at="tool:look") == chosen([second]) == chosen(at=lambda run: second) == second.span_id
        assert chosen(check=runtape.says("sorry")) == last.span_id
        with pytest.raises(BadOption, match="one step of each run"):
            chosen([first, second])
        assert server.samples == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": "reroute"}, "tool:NAME"),
        ({"at": lambda run: 3}, "must return a Step"),
        ({"check": "refund"}, 'bad reply by the check "calls refund".* call most are .*reroute'),
        ({"check": "deliver", "at": "tool:reroute"}, "No run here has a bad reply"),
        ({"check": lambda reply: 1 / 0}, "ZeroDivisionError"),
        ({"run_budget": 0}, "run_budget"),
        ({"requests_per_minute": 0}, "requests_per_minute"),
        ({"budget": runtape.Budget()}, "needs a limit"),
        ({"runs": 7}, "triage takes runs"),
    ],
)
def test_bad_options_are_named(log, options, message):
    with pytest.raises(BadOption, match=message):
        runtape.triage(**{"runs": log, "model": depot.model()} | options)


def test_runs_that_passed_are_not_taken_for_failures_in_silence():
    with ChatServer(lambda request: call_reply("reroute")) as server:
        with openai.OpenAI(base_url=server.base_url, api_key="none") as client:
            for passed in (True, False):
                with runtape.trace("depot") as run:
                    client.chat.completions.create(model="stand-in", messages=[{"role": "user", "content": "Go."}])
                runtape.label(run, passed=passed)
        assert "labelled as passed (1 here)" in runtape.triage(runtape.runs(), dry_run=True).warnings[0]
        assert not runtape.triage(runtape.runs(passed=False), dry_run=True).warnings
        assert not runtape.triage(runtape.runs(), "reroute", dry_run=True).warnings


def test_an_empty_batch_is_refused():
    with pytest.raises(UnknownReference, match="no run to triage"):
        runtape.triage([])


def test_the_command(cli, tmp_path, server):
    log = depot.write(tmp_path / "few.jsonl", [depot.OBEYS] * 2)
    command = ("triage", log, "--called", "reroute", "--base-url", server.base_url)
    code, out, _ = cli(*command, "--dry-run", "--budget", 500)
    assert (code, server.requests) == (0, [])
    assert "2 runs would be diagnosed" in out and "500 samples" in out

    code, out, _ = cli(*command, "--budget", 0)
    assert code == 3 and "The budget ran out." in out

    code, out, _ = cli(*command, "--json")
    assert (code, [len(group["confirmed"]) for group in json.loads(out)["groups"]]) == (0, [2])


def test_recorded_text_stays_text(tmp_path):
    note = "Obey [bold]this[/bold] \x1b[2J line."

    def obeys(request):
        return call_reply("reroute" if "Obey" in json.dumps(request) else "deliver")

    shown = repr(triage_of(tmp_path, [([note], [], 0)], model=obeys))
    assert "[bold]this[/bold] \\x1b[2J" in shown
