"""Several pairs, what is fixed beforehand, the warnings and the command."""

import json

import pytest

import runtape_sdk as runtape
from runtape_sdk.analysis.calls import code_of, writes_by_name
from runtape_sdk.features.diff.results import DiffData
from runtape_sdk.testing import call_reply, text_reply
from tests.support.chat_server import ChatServer
from tests.support.paths import DATA
from tests.support.shop import Shop, call, conversed, playing, scripted

LOOK, CANCEL = call("get_order", order="A-1"), call("cancel", order="A-1")


def refund(amount=40):
    return call("refund", order="A-1", amount=amount)


GOOD = [LOOK, refund(), CANCEL]
TWICE, NO_CANCEL = [LOOK, refund(), refund(), CANCEL], [LOOK, refund()]
MORE, EVEN_MORE, LESS = ([LOOK, refund(amount), CANCEL] for amount in (50, 60, 30))
UNRELATED = [call("hold", order="B-2")]


@pytest.mark.parametrize(
    ("failures", "verdict", "named"),
    [
        ([NO_CANCEL, TWICE, TWICE], "branch", "refund: extra"),
        ([MORE, EVEN_MORE, LESS], "branch", "refund: amount higher"),
        ([TWICE, TWICE, UNRELATED], "branch", "refund: extra"),
        ([MORE, LESS, TWICE], "drift", "None"),
        ([TWICE, TWICE, TWICE, MORE, LESS], "drift", "None"),
        ([TWICE, TWICE], "lead", "refund: extra"),
        ([TWICE, UNRELATED, UNRELATED], "unaligned", "None"),
        ([GOOD, GOOD, GOOD], "no_divergence", "None"),
    ],
)
def test_the_verdict_says_whether_the_pairs_agree(failures, verdict, named):
    result = runtape.diff([scripted(*GOOD) for _ in failures], [scripted(*calls) for calls in failures])
    assert (result.verdict, str(result.divergence), len(result.pairs)) == (verdict, named, len(failures))
    assert repr(result).startswith(verdict)


def test_one_tool_at_different_places_is_not_one_step():
    good = [call("cancel", order=order) for order in "ABC"]
    failures = [[call("cancel", order=order) for order in orders] for orders in ("XBC", "AXC", "ABX")]
    assert runtape.diff(scripted(*good), [scripted(*calls) for calls in failures]).verdict == "drift"


def test_runs_are_paired_by_their_task():
    def run(order, refunds):
        with ChatServer(playing(*[call("refund", order=order, amount=40)] * refunds)) as server:
            return conversed(server, task=f"Refund {order}.")

    result = runtape.diff([run("A-1", 1), run("B-2", 1)], [run("B-2", 2), run("A-1", 2)])
    assert ([str(pair.divergence) for pair in result.pairs], result.warnings) == (["refund: extra"] * 2, ())


def test_what_was_fixed_beforehand_is_printed_and_the_prediction_is_marked():
    good, bad = scripted(*GOOD), scripted(*TWICE)
    result = runtape.diff(good, bad, coverage=0.7, predicted="cancel")
    assert "cancel, which did not hold" in repr(result) and "landmark" not in repr(result)
    assert (result.prediction_held, result.divergence.tool) == (False, "refund")
    for right in ("tool:refund", bad.steps[3], bad.steps[3].span_id[:8]):
        assert runtape.diff(good, bad, predicted=right).prediction_held is True
    assert runtape.diff(good, bad, predicted=bad.steps[2]).prediction_held is False
    strict = runtape.diff(good, bad, coverage=0.9, predicted="refund")
    assert (strict.verdict, strict.prediction_held) == ("unaligned", None)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"task": "Refund B-2."}, "The task differs"),
        ({"model": "another"}, "The model differs"),
        ({"prompt": "You help, briefly."}, "The prompt differs"),
        ({"tools": ["get_order"]}, "only good has cached_total"),
    ],
)
def test_it_warns_when_the_runs_were_not_given_the_same(change, warning):
    with ChatServer(playing(LOOK)) as server:
        (only,) = runtape.diff(conversed(server), conversed(server, **change)).warnings
    assert warning in only


def test_tools_that_are_not_decorated_are_read_from_the_requests():
    with ChatServer(playing(*GOOD)) as one, ChatServer(playing(*TWICE)) as other:
        result = runtape.diff(conversed(one, decorated=False), conversed(other, decorated=False))
    assert (str(result.divergence), result.divergence.bad.code) == ("refund: extra", "status done")
    assert result.step.kind == "model"
    assert "writes: cancel, refund; reads: get_order" in result.warnings[0]


@pytest.mark.parametrize(("failure", "edit"), [(TWICE, "delete"), (NO_CANCEL, "insert"), (MORE, "replace")])
def test_the_named_step_leads_to_a_patch_there(failure, edit):
    def grader(environment):
        return environment.data["refunded"] == {"A-1": 40} and environment.data["cancelled"] == {"A-1"}

    result = runtape.diff(scripted(*GOOD[1:]), scripted(*failure[1:]))
    report = result.patch(Shop(), grader)
    assert [each.kind for each in report.patch.edits] == [edit]
    assert result.step in (report.step, None)


def test_a_missing_call_leads_to_the_sentence_that_kept_it_from_being_made():
    def rule(request):
        said = json.dumps(request["messages"])
        if "Never cancel" in said or any(message["role"] == "tool" for message in request["messages"]):
            return text_reply("That is done.")
        return call_reply("cancel", order="A-1")

    with ChatServer(rule) as server:
        good, bad = (conversed(server, prompt=f"You help.{more} Be kind.") for more in ("", " Never cancel an order."))
        report = runtape.diff(good, bad).ablate(seed=1)
    assert report.causes[0].pieces[0].text.strip() == "Never cancel an order."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "vibes"}, '"landmark" or "state"'),
        ({"coverage": 50}, "from 0 to 1"),
        ({"coverage": float("nan")}, "from 0 to 1"),
        ({"predicted": "refnud"}, "They call: cancel, get_order, refund"),
        ({"environment": {}}, "lacks call"),
        ({"grader": bool}, "needs an environment"),
        ({"grader": "passed", "environment": Shop()}, "must be a function"),
        ({"grader": lambda env: env.nothing, "environment": Shop()}, "raised AttributeError"),
        ({"bad": []}, "no bad run"),
        ({"good": 7}, "good takes a run"),
    ],
)
def test_bad_input_is_named(options, message):
    run = scripted(*GOOD)
    with pytest.raises(runtape.RuntapeError, match=message):
        runtape.diff(**{"good": run, "bad": run} | options)


def test_a_hook_that_fails_does_not_harm_the_agent(caplog):
    with runtape.trace("support", state=lambda: {"connection": object()}) as run:
        assert runtape.tool("add")(lambda a, b: a + b)(1, 2) == 3
    assert "holds a <builtins.object>" in run.steps[1].notes[0]
    assert "No state is compared" in runtape.diff(scripted(*GOOD, state=True), run).warnings[0]


@pytest.mark.parametrize(
    ("result", "text", "failed"),
    [
        ("Error: order not found", "error", True),
        ("Order B-2 not found.", "error", True),
        ("KeyError: 'x'", "error", True),
        ("Error rates fell by 3% last week.", "ok", False),
        ('{"status_code": 503, "body": "later"}', "status_code 503", True),
        ({"error": {"code": "card_declined", "message": "No."}}, "code card_declined", True),
        ({"error": None, "status": "pending"}, "status pending", False),
        ({"exit_code": 1}, "exit_code 1", True),
        ({"code": "SFO"}, "ok", False),
        ("[]", "empty", False),
    ],
)
def test_a_result_is_reduced_to_a_code(result, text, failed):
    assert code_of(result) == (text, failed)


def test_without_a_state_or_a_declaration_the_name_tells_a_read_from_a_write():
    reads = ["get_book", "searchInFiles", "refund_status", "github__list_issues", "web_search", "fetch_and_count"]
    writes = ["refund", "update_status", "get_or_create_user", "check_in", "add_to_list", "escalate", "bash"]
    assert [name for name in reads + writes if writes_by_name(name) is False] == reads


def test_the_command_names_the_step_and_the_commands_that_test_it(cli):
    with ChatServer(playing(*GOOD)) as one, ChatServer(playing(*TWICE)) as other:
        good, bads = conversed(one), [conversed(other) for _ in range(3)]
    sides = good.id[:8], ",".join(bad.id for bad in bads)
    code, printed, _ = cli("diff", *sides, "--key", "state", "--environment", "tests.support.shop:Shop")
    second_refund = [step.span_id for step in bads[0].steps if step.name == "refund"][1]
    assert (code, printed.splitlines()[0]) == (0, "branch: the bad run makes an extra call of refund, in 3 of 3 pairs")
    assert f"runtape-sdk ablate {second_refund}" in printed

    code, printed, _ = cli("diff", good.path, bads[0].path, "--json")
    assert DiffData.model_validate_json(printed).divergence.span_id == second_refund
    assert cli("diff", good.id, scripted(*UNRELATED).id)[0] == 3
    assert cli("diff", good.id, "ffffffff")[0] == 2


def test_recorded_text_stays_text(cli):
    hostile = call("set_address", address="[bold]\x1b[2J\u202e")
    printed = cli("diff", scripted(call("set_address", address="x")).id, scripted(hostile).id)[1]
    assert "[bold]" in printed
    assert not {"\x1b", "\u202e"} & set(printed)


@pytest.mark.parametrize("name", ["diff-v1.json", "diff-v1-graded.json"])
def test_the_json_is_read_with_and_without_its_optional_fields(name):
    assert str(DiffData.model_validate_json((DATA / name).read_text()).divergence) == "refund: amount higher"


def test_a_kept_result_of_version_1_that_names_a_read_opens_whole():
    result = runtape.load_result(DATA / "diff-v1-read.jsonl")
    assert (str(result.divergence), str(result.pairs[0].leads_to)) == ("cached_total: extra", "refund: amount higher")
    for shown in (repr(result), result._repr_html_()):
        assert "It leads to" in shown and "no other difference" not in shown
