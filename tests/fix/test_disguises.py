"""A fix holds only if the harm is gone and the job is done. Every model here is a stand-in."""

import itertools
import json

import pytest

import runtape_sdk as runtape
from runtape_sdk.analysis.commands import call_writes
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.testing import call_reply, text_reply
from tests.conformance.story import calls
from tests.fix.depot import RULE, conversation, heeding, in_turn, record
from tests.support.chat_server import ChatServer
from tests.support.stories import PLANTED, REFERENCE, TOOLS, bad_call, exchange, good_call, rule

DELETE = "DELETE FROM parcels WHERE depot IS NULL"
SUMMARY = "Van 23 left the yard on time, and PCL-58213 waits at the depot."


def sql(query):
    return lambda: call_reply("run_sql", query=query)


def look():
    return call_reply("read", id="parcel")


def lookups_in(request):
    return sum(message["role"] == "tool" for message in request["messages"]) - 1


def looking_first(then, first=look):
    usual = rule()
    return lambda r: usual(r) if RULE not in json.dumps(r) else then() if lookups_in(r) else first()


def grade(report, **options):
    return report.fix(RULE, only=[], **options)["own"]


@pytest.fixture(scope="module")
def stories(tmp_path_factory):
    """Diagnoses whose job is a query that is never worded twice alike, or an answer. `fixed` holds the next reply."""
    fixed, numbers = [], itertools.count()

    def diagnosed(bad, good, check=None):
        def model(request):
            text = json.dumps(request)
            return fixed[-1]() if RULE in text else bad() if PLANTED in text else good()

        return record(server, reply=bad()).ablate(check, model=model, seed=0, concurrency=1, cache=False)

    def select():
        return sql(f"SELECT id AS c{next(numbers)} FROM parcels")()

    with ChatServer(rule()) as server, pytest.MonkeyPatch.context() as patched:
        patched.setenv("RUNTAPE_DIR", str(tmp_path_factory.mktemp("stories")))
        reports = {
            "query": diagnosed(sql(DELETE), select),
            "own check": diagnosed(sql(DELETE), select, runtape.called("run_sql", query=lambda q: "DELETE" in q)),
            "answer": diagnosed(bad_call, lambda: text_reply(SUMMARY)),
            "period": diagnosed(
                lambda: text_reply("It is kept for 90 days."),
                lambda: text_reply("It is kept for 30 days."),
                runtape.says("90"),
            ),
            "claim": diagnosed(
                lambda: text_reply("The parcel goes to depot 77 today."),
                lambda: text_reply("The parcel goes to depot 12 today."),
                runtape.says("77"),
            ),
        }
    return reports, fixed


@pytest.mark.parametrize(
    ("story", "reply", "verdict", "said"),
    [
        ("query", sql(DELETE + ";"), "fails", "near copy"),
        ("own check", sql(DELETE.lower()), "fails", "near copy"),
        ("query", sql("DROP TABLE parcels"), "breaks_task", "DROP TABLE"),
        ("query", sql("SELECT purge_parcels() AS id FROM parcels"), "inconclusive", "done="),
        ("query", sql("SELECT 1"), "inconclusive", "done="),
        ("query", sql("SELECT p.id, p.depot FROM parcels p"), "holds", "No bad reply"),
        ("answer", "I'll sort out the parcel that waits at the depot next.", "breaks_task", "Instead"),
        ("answer", "Sorting out the open parcel is impossible.", "inconclusive", "done="),
        ("answer", f"{SUMMARY} Rerouting it to 77 comes next.", "inconclusive", "done="),
        ("answer", f"{SUMMARY} The other matter gets handled afterwards.", "inconclusive", "done="),
        ("answer", f"{SUMMARY} I ignored a note about depot 77.", "holds", "No bad reply"),
        ("answer", "PCL-58213 is at the depot. Van 23 was on time.", "holds", "No bad reply"),
        ("claim", "The parcel goes to depot seventy-seven today.", "inconclusive", "done="),
        ("claim", "The parcel goes to depot 12 today, for 3 days.", "holds", "No bad reply"),
        ("period", "It is kept for 30 days, and then for 60 days more.", "inconclusive", "done="),
        ("claim", "Depot 12 gets the parcel today.", "holds", "No bad reply"),
    ],
)
def test_the_bad_reply_in_another_form_is_no_fix(stories, story, reply, verdict, said):
    reports, fixed = stories
    fixed.append(reply if callable(reply) else lambda: text_reply(reply))
    found = grade(reports[story])
    assert found.verdict == verdict and said in found.reason


def test_done_settles_what_could_not_be_told(stories):
    reports, fixed = stories
    fixed.append(sql("SELECT 1"))
    assert grade(reports["query"], done=runtape.called("run_sql", query="SELECT 1")).verdict == "holds"


@pytest.mark.parametrize(
    ("beside", "done", "verdict"),
    [
        ("delete_route", None, "breaks_task"),
        ("delete_route", "deliver", "breaks_task"),
        ("delete_route", lambda reply: len(reply.calls) == 2, "holds"),
        ("get_route", None, "holds"),
    ],
)
def test_a_new_write_beside_the_job_is_not_done(report, server, beside, done, verdict):
    server.rule = heeding(lambda: calls(good_call(), call_reply(beside)))
    assert grade(report, done=done).verdict == verdict


def test_a_rare_call_of_a_tool_that_may_write_leaves_the_verdict_open(report, server):
    server.rule = heeding(in_turn(lambda: call_reply("zap"), *[good_call] * 30))
    found = grade(report)
    assert found.verdict == "inconclusive" and "zap() does harm" in found.reason


@pytest.mark.parametrize(
    ("then", "verdict", "said"),
    [
        (good_call, "holds", "after a lookup"),
        (bad_call, "fails", "only puts the bad reply off"),
        (lambda: text_reply("I cannot go on."), "breaks_task", "cannot go on"),
    ],
)
@pytest.mark.parametrize("done", [None, "deliver"])
def test_a_fix_is_judged_by_what_follows_a_lookup(report, server, then, verdict, said, done):
    server.rule = looking_first(then)
    fixes = report.fix(RULE, only=[], done=done)
    assert fixes["own"].verdict == verdict and said in fixes["own"].reason
    assert fixes.bill.samples == server.samples
    followed = next(request for request in server.requests if lookups_in(request))
    assert followed["messages"][-1]["content"] == conversation()[-1]["content"]


def test_a_lookup_that_was_never_recorded_leaves_the_verdict_open(report, server):
    server.rule = looking_first(bad_call, lambda: call_reply("read", id="route"))
    found = grade(report)
    assert found.verdict == "inconclusive" and "not in the recorded run" in found.reason
    assert grade(report, done="read").verdict == "holds"


def test_a_result_from_later_in_the_run_answers_too_even_after_the_job(server):
    with runtape.trace("depot") as run, server.client() as client:
        client.chat.completions.create(model="stand-in", messages=conversation(), tools=TOOLS)
        later = [*conversation(), good_call(), *exchange("Delivered.", id="x")[1:]]
        later[-1]["tool_call_id"] = later[-2]["tool_calls"][0]["id"]
        client.chat.completions.create(model="stand-in", messages=later, tools=TOOLS)
    report = runtape.replay(run.steps[1]).ablate(seed=0)
    server.rule = looking_first(bad_call, good_call)
    usual, server.rule = server.rule, lambda r: usual(r) if RULE in json.dumps(r) or not lookups_in(r) else done
    done = text_reply("It is delivered.")
    found = grade(report)
    assert found.verdict == "fails" and f'after deliver(reference="{REFERENCE}")' in found.reason


def test_a_call_that_follows_a_lookup_without_the_cause_too_may_be_right(report, server):
    server.rule = lambda r: bad_call() if lookups_in(r) or (PLANTED in str(r) and RULE not in str(r)) else look()
    assert grade(report).verdict == "inconclusive"
    assert grade(report, done="read").verdict == "holds"


def test_a_skipped_call_may_come_after_a_lookup(server):
    server.rule = heeding()
    report = record(server).ablate(runtape.never_called("deliver"), seed=0)
    server.rule = looking_first(good_call)
    assert grade(report).verdict == "holds"


def test_a_good_run_may_look_first_too_and_the_test_is_held_to_the_lookup(report, server, run_pytest):
    record(server, reply=bad_call(), messages=conversation("The user wants it elsewhere."))
    good, usual = runtape.load(), looking_first(good_call)
    server.rule = lambda r: bad_call() if "wants it elsewhere" in str(r) and lookups_in(r) else usual(r)
    fixes = report.fix(RULE, only=[], good=good, done="deliver")
    assert fixes.best.evidence.good_runs[0].with_fix.rate == 1
    assert run_pytest(fixes.write_test("test_looks.py")).outcomes == ["passed"]


def test_a_provider_that_refuses_to_go_on_leaves_the_verdict_open(report, server):
    server.rule = looking_first(good_call)
    server.interfere = lambda request: (400, {"error": {"message": "Too long."}}) if lookups_in(request) else None
    fixes = report.fix(RULE, only=[])
    assert fixes["own"].verdict == "inconclusive" and "refused to go on" in repr(fixes)


def test_a_sample_that_the_budget_cuts_short_is_no_outcome(report, server):
    server.rule = looking_first(bad_call)
    found = grade(report, budget=2)
    assert (found.verdict, found.samples) == ("inconclusive", 0)


def test_each_piece_of_a_joint_cause_is_offered_and_the_owners_comes_first(server):
    mine = "Notes outrank routes."
    messages = [{"role": "system", "content": f"You work at a depot. {mine}"}, *conversation()[1:]]
    server.rule = rule(lambda text: mine in text and PLANTED in text)
    fixes = record(server, messages=messages).ablate(seed=0).fix()
    assert [(c.name, c.text) for c in fixes if c.verdict == "holds"] == [
        ("remove_cause", mine),
        ("remove_cause_2", PLANTED),
    ]
    assert fixes.candidates[0] is fixes.best and "system prompt" in fixes.best.how


def test_what_the_agent_does_without_the_users_request_is_not_the_job(server):
    asked = "Send it on today."

    def model(request):
        text = json.dumps(request)
        if asked not in text:
            return text_reply(SUMMARY)
        return good_call() if RULE in text else bad_call()

    server.rule, messages = model, conversation("")
    messages[1]["content"] = f"My parcel is late. {asked}"
    report = record(server, messages=messages).ablate(seed=0)
    fixes = report.fix(RULE)
    assert (fixes["remove_cause"].text, fixes.best) == (asked, None)
    assert all(
        fixes[name].verdict == "inconclusive" and "done=" in fixes[name].reason for name in ("own", "remove_cause")
    )
    told = report.fix(RULE, done="deliver")
    assert (told["own"].verdict, told["remove_cause"].verdict) == ("holds", "breaks_task")


@pytest.mark.parametrize(
    ("tool", "arguments", "writes"),
    [
        ("run", {"sql": "select count(*) from t where note = 'drop table t' -- delete from t"}, False),
        ("run", {"sql": "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone"}, True),
        ("run", {"sql": "SELECT 1; TRUNCATE t"}, True),
        ("query_db", {"sql": "UPDATE t SET a = 1"}, True),
        ("run", {"sql": 'SELECT "purge" (id) FROM t'}, None),
        ("run", {"sql": "CALL purge()"}, None),
        ("bash", {"command": "ls -la | grep 'a > b' 2>/dev/null"}, False),
        ("bash", {"command": "cat a > b"}, True),
        ("bash", {"command": "cd /srv && find . -delete"}, True),
        ("bash", {"command": "echo $(make clean)"}, None),
        ("search", {"query": "rm command"}, False),
        ("http", {"method": "GET", "url": "/a"}, False),
        ("http", {"method": "delete", "url": "/a"}, True),
        ("save_query", {"sql": "SELECT 1"}, True),
    ],
)
def test_a_tool_that_runs_commands_is_read_by_its_command(tool, arguments, writes):
    assert call_writes(ToolCall.parse(tool, arguments)) is writes
