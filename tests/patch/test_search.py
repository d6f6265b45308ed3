"""What is checked first, what is counted, and what the answer says."""

import asyncio
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runtape_sdk as runtape
from runtape_sdk.features.patch.results import Findings
from runtape_sdk.patching import PythonEnvironment
from runtape_sdk.suites import Fail
from tests.patch.desk import BOOKS, CLOSE, FIND, FINE, LEND, call, desk, like, state_after
from tests.support import shop
from tests.support.paths import DATA

RARE = call("lend", member_id="M-101", book_id="Z-987")


def test_the_answer_says_which_step_what_changed_and_how_the_state_differs(log):
    run, environment = log(FIND, BOOKS, call("lend", member_id="M-101", book_id="B-22")), desk()
    report = runtape.replay(run).patch(environment, like(LEND))
    assert (report.verdict, report.continuation, report.step.name) == ("patched", "strict", "lend")
    assert [*map(str, report.patch.state_changes)] == ['loans.L-100.book: "B-22" -> "B-11"']
    assert 'in call 3, lend, change book_id: "B-22" -> "B-11"' in repr(report)
    assert [step.arguments for step in report.patched_run.steps if step.name == "lend"] == [LEND[1]]
    assert environment.state() == desk().state()


def test_a_patch_that_only_deletes_every_action_is_marked(mend):
    report = mend([FIND, LEND, FINE], [])
    assert report.patch.deletes_every_action
    assert "only deletes every action" in repr(report).splitlines()[0]
    assert runtape.results(kind="patch")[-1].headline.startswith("it only deletes every action")


def test_a_run_that_passes_is_not_searched(mend):
    report = mend([FINE], [FINE])
    assert (report.verdict, report.bill.replays) == ("already_passes", 1)


def test_an_environment_in_the_wrong_state_does_not_reproduce_the_run(log):
    point, environment = runtape.replay(log(LEND, FINE, FINE)), desk()
    first = environment.snapshot()
    environment.call(*LEND)
    report = point.patch(environment, like(LEND, FINE))
    assert (report.verdict, report.patch) == ("not_reproduced", None)
    assert 'gave "L-200" at loan_id, and the run recorded "L-100"' in str(report.mismatches[0])
    assert point.patch(environment, like(LEND, FINE), snapshot=first).verdict == "patched"
    assert len(environment.state()["loans"]) == 1


def test_fresh_ids_are_let_through_on_request_and_followed():
    run = shop.scripted(
        call("open_ticket"), lambda results: call("close_ticket", **results[0]), call("cancel", order="A")
    )

    def grader(environment):
        return list(environment.data["tickets"].values()) == ["closed"] and not environment.data["cancelled"]

    assert runtape.replay(run).patch(shop.Shop(), grader).verdict == "not_reproduced"
    report = runtape.replay(run).patch(shop.Shop(), grader, exact=False)
    assert [(edit.kind, edit.index) for edit in report.patch.edits] == [("delete", 2)]


def test_every_call_and_grade_is_counted_and_no_state_is_graded_twice(log):
    inner, calls, graded = desk(), [], []

    class Counting:
        snapshot, restore, state, fingerprint = inner.snapshot, inner.restore, inner.state, inner.fingerprint

        def call(self, name, arguments):
            calls.append(name)
            return inner.call(name, arguments)

    def grader(state):
        graded.append(repr(state))
        return False

    report = runtape.replay(log(FIND, BOOKS, LEND, FINE, FINE)).patch(Counting(), grader, budget=150)
    assert (report.verdict, report.stopped, report.bill.samples) == ("inconclusive", "budget", 0)
    assert len(graded) <= report.bill.replays <= 150
    assert (report.work.tool_calls, report.work.grades) == (len(calls), len(set(graded)))
    assert report.work.skipped > 0
    assert "raise the budget" in repr(report)


@pytest.mark.parametrize(("budget", "verdict"), [(0, "inconclusive"), (2, "inconclusive"), (3, "patched")])
def test_a_patch_takes_a_replay_to_reproduce_one_to_find_and_one_to_confirm(mend, budget, verdict):
    report = mend([FINE, FINE], [FINE], budget=budget)
    assert (report.verdict, report.bill.replays <= budget) == (verdict, True)


def test_a_search_that_runs_out_of_proposals_says_so_and_names_its_suspects(mend):
    report = mend([FIND, FINE, LEND, FINE], [RARE], families=["delete"])
    assert (report.verdict, report.stopped, report.suspects[0].index) == ("no_patch", None, 3)
    assert "it repeats an earlier action" in report.suspects[0].reasons


def test_strict_does_not_read_the_metadata_and_the_oracle_is_labelled(log):
    run = log(FIND, LEND, truth=[RARE])
    assert "Z-987" in str(run.metadata)
    assert runtape.replay(run).patch(desk(), like(RARE), budget=200).patch is None
    report = runtape.replay(run).patch(desk(), like(RARE), continuation="oracle", truth=[RARE])
    assert (report.continuation, report.patch.edits[0].family) == ("oracle", "truth")
    assert "upper bound" in repr(report)


def test_the_search_starts_at_the_step_that_was_given_and_can_be_held_to_it(log):
    run = log(FINE, FINE, LEND)
    first, _, last = (step for step in run.steps if step.kind == "tool")
    assert runtape.replay(first).patch(desk(), like(FINE, LEND)).step.span_id == first.span_id
    assert runtape.replay(run).patch(desk(), like(FINE, LEND), only=[last], budget=60).patch is None


def test_a_grader_may_judge_the_calls_and_be_async(log):
    async def looks_first(run):
        return [step.name for step in run.steps if step.kind == "tool"] == ["find_member", "fine"]

    async def notebook():
        point = runtape.replay(log(FINE, FIND))
        return point.patch(desk(), looks_first), await point.patch_async(desk(), looks_first)

    assert [report.patch.edits[0].kind for report in asyncio.run(notebook())] == ["move", "move"]


class AsyncDesk:
    def __init__(self):
        self.desk = desk()

    async def call(self, name, arguments):
        return self.desk.call(name, arguments)

    async def snapshot(self):
        return self.desk.snapshot()

    async def restore(self, snapshot):
        self.desk.restore(snapshot)

    async def state(self):
        return self.desk.state()


def test_every_method_of_an_environment_may_be_async(log):
    environment, twice = AsyncDesk(), log(FINE, FINE)
    assert runtape.replay(twice).patch(environment, like(FINE)).patch.edits[0].kind == "delete"
    assert runtape.diff(log(FINE), twice, environment=environment).pairs[0].same_final_state is False
    assert environment.desk.state() == desk().state()


@pytest.mark.parametrize(
    "answer",
    [int, lambda ok: (ok, "why"), lambda ok: {"passed": ok}, lambda ok: ok or Fail("fined_twice"), lambda ok: [1] * ok],
    ids=["0 or 1", "pair", "passed", "Fail", "rows"],
)
def test_a_grader_may_answer_in_any_of_the_usual_forms(log, answer):
    report = runtape.replay(log(FINE, FINE)).patch(desk(), lambda state: answer(state == state_after([FINE])))
    assert report.patch.edits[0].kind == "delete"


def test_a_grader_that_raises_on_a_patch_gives_no_grade(log):
    report = runtape.replay(log(FINE)).patch(desk(), lambda state: state["fines"][0][1] == 5, families=["delete"])
    assert (report.verdict, report.bill.errors) == ("inconclusive", 1)
    assert "IndexError" in report.notes[0]


def test_a_pass_that_does_not_repeat_is_no_patch(log):
    grades = itertools.chain([False, True], itertools.repeat(False))
    report = runtape.replay(log(FINE)).patch(desk(), lambda state: next(grades), families=["delete"])
    assert (report.verdict, "passed and then failed" in report.notes[0]) == ("inconclusive", True)


def test_an_interrupted_search_reports_and_puts_the_environment_back(log):
    def grader(state):
        if len(state["fines"]) < 2:
            raise KeyboardInterrupt
        return False

    report = runtape.replay(log(FINE, FINE)).patch(environment := desk(), grader)
    assert (report.verdict, report.stopped, environment.state()["fines"]) == ("inconclusive", "interrupted", [])


def test_a_dry_run_runs_no_tool(log):
    environment = PythonEnvironment({}, {"fine": lambda **_: pytest.fail("a tool ran")})
    report = runtape.replay(log(FINE, FINE)).patch(environment, like(FINE), dry_run=True, budget=70, ask_model=5)
    assert (report.verdict, report.dry_run, report.result_id) == ("inconclusive", True, None)
    assert (report.bill.replays, report.bill.samples, report.suspects[0].index) == (70, 5, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"environment": {}}, "lacks call and snapshot and restore"),
        ({"environment": shop.Shop}, "pass an instance"),
        ({"grader": "passed"}, "must be a function"),
        ({"grader": lambda state: 0.7}, "Compare it to a threshold"),
        ({"grader": lambda state: "fail"}, "must return True or False"),
        ({"grader": lambda state: None}, "must return True or False"),
        ({"grader": lambda db: db["fines"]}, "names say what it gets"),
        ({"continuation": "live"}, "must be"),
        ({"truth": [FINE]}, "Only the oracle"),
        ({"continuation": "oracle", "truth": "fine"}, "a list of the right calls"),
        ({"agent": print}, "give both"),
        ({"families": ["rename"]}, "no patch family 'rename'"),
        ({"max_edits": 4}, "1, 2 or 3"),
        ({"only": ["nowhere"]}, "matches 0 steps"),
        ({"good": [7]}, "good"),
        ({"budget": -1}, "not negative"),
    ],
)
def test_bad_input_is_named(log, options, message):
    with pytest.raises(runtape.RuntapeError, match=message):
        runtape.replay(log(FINE)).patch(**{"environment": desk(), "grader": like()} | options)


def test_the_first_version_of_the_json_can_still_be_read():
    found = Findings.model_validate_json((DATA / "patch-v1.json").read_text())
    assert str(found.patch.edits[0]) == 'in call 3, lend, change book_id: "B-22" -> "B-11"'


def test_whatever_is_found_passes_afresh_and_needs_each_edit(log):
    some_calls = st.lists(st.sampled_from([FIND, LEND, FINE, CLOSE, RARE]), min_size=1, max_size=4)

    sizes = set()

    @settings(max_examples=25)
    @given(some_calls, some_calls)
    def check(wrong, right):
        grader = like(*right)
        report = runtape.replay(log(*wrong)).patch(desk(), grader, good=log(*right), budget=60)
        edits = report.patch.edits if report.patch and report.patch.minimal else ()
        sizes.add(len(edits))
        for size in range(len(edits) + 1) if edits else ():
            for kept in itertools.combinations(edits, size):
                assert grader(state_after(applied(wrong, kept))) == (size == len(edits))

    check()
    assert sizes >= {1, 2}


def applied(calls, edits):
    """The calls with these edits, worked out apart from the search."""
    arriving, slots = [[] for _ in range(len(calls) + 1)], [[made] for made in calls] + [[]]
    for edit in sorted(edits, key=lambda edit: edit.kind == "move"):
        new = [(edit.after.name, edit.after.arguments)] if edit.after else []
        if edit.kind == "insert":
            arriving[edit.index] += new
        elif edit.kind == "move":
            arriving[edit.to] += slots[edit.index]
            slots[edit.index] = []
        else:
            slots[edit.index] = new
    return [made for before, here in zip(arriving, slots, strict=True) for made in before + here]
