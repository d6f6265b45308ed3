"""A wrong answer in text is fixed, and kept fixed by a written test. The agent and the judge are stand-ins."""

import json
from collections import Counter
from pathlib import Path

import pytest

import runtape_sdk as runtape
from runtape_sdk.regression import CouldNotTell, rerun
from tests.support.paths import DATA
from tests.support.returns_desk import CLAIM, ReturnsDesk, record_in

SAMPLE = DATA / "regression-v2.json"
DONE = "It names a period."


@pytest.fixture
def desk():
    with ReturnsDesk() as server:
        yield server


def names_a_period(request):
    return "Yes" if "days" in record_in(request) else "No"


def test_a_judged_check_and_a_judged_job_go_from_the_fix_into_its_test(desk, run_pytest):
    with ReturnsDesk() as other:
        report = desk.record().ablate(runtape.judged(CLAIM, base_url=other.base_url))
        fixes = report.fix(only="remove_cause", done=runtape.judged(DONE, model=names_a_period))
        assert [judging.claim for judging in fixes.judging] == [CLAIM, DONE]
        assert f'What the judge said of "{DONE}"' in str(fixes)
        assert all("What the judge said" in runtape.view(result).html for result in (report, fixes))
        source = fixes.write_test("test_returns.py").read_text()
        stored = json.loads(Path("test_returns.json").read_text())
        assert stored["check"] == {"kind": "judged", "claim": CLAIM, "model": "gpt-4o"}
        assert stored["done"] == {"kind": "judged", "claim": DONE}
        assert other.base_url in source and other.base_url not in json.dumps(stored) and ":names_a_period" in source
        assert run_pytest().outcomes == ["passed"]
        desk.answer = lambda text: "Keep it for 90 days."
        assert "The bug is back" in run_pytest().output
        desk.answer = lambda text: "Please write to us."
        assert "The job is not done" in run_pytest().output
    assert not desk.questions


def test_one_false_yes_fails_neither_a_good_fix_nor_its_test(desk):
    report, asked, right = desk.record().ablate(runtape.judged(CLAIM)), Counter(), desk.judge
    answers = (f"Returns are open for 30 days, says clerk {'a' * n}." for n in range(999))
    desk.answer = lambda text: next(answers)

    def judge(text):
        asked[text] += 1
        return "Yes" if asked[text] == 1 and len(asked) % 4 == 2 else right(text)

    desk.judge = judge
    assert rerun(SAMPLE, 8, base_url=desk.base_url, done="builtins:bool").bad == 0
    desk.answer = lambda text: "You have 90 days." if "90" in text else next(answers)
    assert report.fix(only="remove_cause", done=runtape.says("days")).best.name == "remove_cause"
    assert max(asked.values()) > 1


@pytest.mark.parametrize(
    ("judge", "reason"),
    [(lambda text: "No", "recorded reply"), (lambda text: "Yes" if "90" in text else "Hm.", "not judged")],
)
def test_a_judge_that_has_stopped_working_cannot_pass_a_test(desk, judge, reason):
    desk.judge = judge
    with pytest.raises(CouldNotTell, match=reason):
        rerun(SAMPLE, 4, base_url=desk.base_url)


@pytest.mark.parametrize("structured", [False, True])
def test_a_quote_and_a_structured_replys_fields_are_stored_as_data(desk, structured):
    wording = '{{"days": {}}}' if structured else "You have {} days to return the kettle."
    desk.answer = lambda text: wording.format(90 if "90" in text else 30)
    report = desk.record().ablate(None if structured else runtape.says(quote="90 days"))
    report.fix(only="remove_cause", done=runtape.says("30")).write_test("test_returns.py")
    assert rerun("test_returns.json", 2).bad == 0
    desk.answer = lambda text: wording.format(90)
    assert rerun("test_returns.json", 2).bad == 2
