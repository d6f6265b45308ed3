"""Which write is named when several differ: by the grader, by the final state, or by a guess."""

import json

import pytest

import runtape_sdk as runtape
from runtape_sdk.patching import PythonEnvironment
from tests.support.chat_server import ChatServer
from tests.support.shop import Shop, call, conversed, playing, scripted

LOOK, CANCEL = call("get_order", order="A-1"), call("cancel", order="A-1")
REFUND, TOO_MUCH = call("refund", order="A-1", amount=40), call("refund", order="A-1", amount=90)
HARMLESS = call("hold", order="B-2")


def refunded_once(environment):
    return environment.data["refunded"] == {"A-1": 40} and environment.data["cancelled"] == {"A-1"}


def graded(good, bad, grader=refunded_once, **options):
    shop = Shop()
    result = runtape.diff(scripted(*good), scripted(*bad, **options), environment=shop, grader=grader)
    assert shop.data == Shop().data
    return result


def words(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        ([HARMLESS, TOO_MUCH, CANCEL], "refund: amount higher"),
        ([HARMLESS, REFUND, CANCEL, REFUND], "refund: extra"),
        ([REFUND, HARMLESS], "cancel: missing"),
    ],
)
def test_the_grader_chooses_the_write_that_did_the_harm(bad, named):
    result = graded([REFUND, CANCEL], bad)
    assert (str(result.divergence), result.pairs[0].splice) == (named, "passes")
    assert "passes the grader" in words(result) and "passes the grader" in result._repr_html_()


def test_without_a_grader_it_says_that_the_choice_is_a_guess():
    result = graded([REFUND, CANCEL], [HARMLESS, TOO_MUCH, CANCEL], grader=None)
    assert [str(result.divergence), *map(str, result.pairs[0].later)] == ["hold: extra", "refund: amount higher"]
    assert result.pairs[0].splice is None and "2 differences persist, and naming this one is a guess" in words(result)


def test_a_write_by_another_tool_with_the_same_effect_is_blamed_only_if_it_is_one_too_many():
    good, bad = [REFUND, CANCEL], [call("repay", order="A-1", amount=40), REFUND]
    assert str(graded(good, [*bad, CANCEL]).divergence) == "repay: extra"
    assert str(graded(good, bad[:1]).divergence) == "cancel: missing"


def test_it_says_so_when_no_single_change_passes():
    result = graded([REFUND, HARMLESS, CANCEL], [TOO_MUCH, HARMLESS])
    assert (str(result.divergence), result.pairs[0].splice) == ("refund: amount higher", "still_fails")
    assert "this step is a guess" in words(result)


def test_a_call_that_timed_out_on_record_is_not_made_in_the_replays():
    result = graded(
        [REFUND, CANCEL], [HARMLESS, REFUND, REFUND, call("cancel", order="B-2")], faults={"refund": ["before"]}
    )
    assert (str(result.divergence), result.pairs[0].splice) == ("cancel: order differs", "passes")


def test_the_grader_finds_a_wrong_order_behind_a_harmless_write():
    here, there = call("set_address", address="2 Oak St"), call("set_address", address="3 Ash St")
    result = graded([here, there], [HARMLESS, there, here], lambda env: env.data["address"] == "3 Ash St")
    assert (result.divergence.tool, result.pairs[0].splice) == ("set_address", "passes")


@pytest.mark.parametrize(("answer", "warning"), [(True, "passes the bad run"), (False, "fails the good run")])
def test_a_grader_that_cannot_tell_the_runs_apart_does_not_choose(answer, warning):
    result = graded([REFUND], [HARMLESS, TOO_MUCH], lambda: answer)
    assert result.pairs[0].splice is None and warning in result.warnings[0]


def test_a_graders_exception_on_a_changed_run_is_no_grade():
    def grader(environment):
        if environment.data["refunded"] != {"A-1": 40} and not environment.data["held"]:
            raise KeyError("held")
        return environment.data["refunded"] == {"A-1": 40}

    result = graded([REFUND], [HARMLESS, TOO_MUCH], grader)
    assert (result.divergence.tool, result.pairs[0].splice) == ("refund", "passes")
    assert "1 of the edits" in result.warnings[0] and "KeyError" in result.warnings[0]


def test_the_good_runs_final_state_chooses_when_there_is_no_grader():
    good = [REFUND, CANCEL]
    result = graded(good, [call("repay", order="A-1", amount=40)], grader=None)
    assert (str(result.divergence), result.pairs[0].splice) == ("cancel: missing", "same_state")
    assert "ends in the good run's state" in words(result)


def desk(*calls):
    """A run of a desk that numbers its bookings, and an environment in the state that it began in."""
    state = {"bookings": [], "paid": [], "notes": []}

    def book(room):
        state["bookings"].append(room)
        return {"booking_id": f"K-{len(state['bookings'])}"}

    tools = {
        "book": book,
        "cancel_booking": lambda booking_id: state["bookings"].__setitem__(int(booking_id[2:]) - 1, None),
        "pay": lambda booking_id: state["paid"].append(state["bookings"][int(booking_id[2:]) - 1]),
        "add_note": lambda text: state["notes"].append(text),
        "vacancies": lambda floor: [{"room": f"R-{floor}1"}],
        "block": lambda room: None,
        "unblock": lambda room: None,
    }
    environment = PythonEnvironment(state, tools)
    start = environment.snapshot()
    with runtape.trace("desk") as run:
        for name, arguments in calls:
            runtape.tool(name)(tools[name])(**arguments)
    environment.restore(start)
    return run.load(), environment


@pytest.mark.parametrize(
    "harmless",
    [
        [call("add_note", text="The guest rang about a room.")],
        [call("vacancies", floor=3)],
        [call("block", room="R-9"), call("unblock", room="R-9")],
        [call("book", room="R-9"), call("cancel_booking", booking_id="K-1")],
    ],
)
def test_writes_that_are_seldom_the_fault_are_named_last(harmless):
    (good, _), (bad, _) = desk(call("book", room="R-1")), desk(*harmless, call("book", room="R-2"))
    pair = runtape.diff(good, bad).pairs[0]
    assert (pair.divergence.good.action.arguments, pair.divergence.bad.action.arguments) == (
        {"room": "R-1"},
        {"room": "R-2"},
    )
    assert len(pair.later) == len(harmless)


def test_a_call_that_is_taken_from_the_good_run_gets_the_bad_runs_ids():
    good, _ = desk(call("book", room="R-1"), call("pay", booking_id="K-1"))
    bad, environment = desk(
        call("book", room="R-9"), call("cancel_booking", booking_id="K-1"), call("book", room="R-1")
    )
    result = runtape.diff(good, bad, environment=environment, grader=lambda state: state["paid"] == ["R-1"])
    assert (str(result.divergence), result.pairs[0].splice) == ("pay: missing", "passes")


def test_the_command_takes_a_grader_for_tools_that_are_not_decorated(cli):
    with ChatServer(playing(LOOK, REFUND, CANCEL)) as one, ChatServer(playing(HARMLESS, TOO_MUCH, CANCEL)) as other:
        good, bad = conversed(one, decorated=False), conversed(other, decorated=False)
    flags = "--environment", "tests.support.shop:Shop", "--grader", "tests.diff.test_choice:refunded_once"
    found = json.loads(cli("diff", good.id, bad.id, *flags, "--json")[1])
    assert (found["divergence"]["tool"], found["pairs"][0]["splice"]) == ("refund", "passes")
    assert " ".join(flags) in cli("diff", good.id, bad.id, *flags)[1]
