"""An agent on the real client is recorded, and changes to it go through the gate. The model is a stand-in."""

import json
from xml.etree import ElementTree

import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk.report.ci import markdown_text
from tests.compare.desk import NEW, OLD, RULE, TOOLS, clerk, logged, named
from tests.support.chat_server import ChatServer
from tests.support.paths import PROJECT

TODAY = {}
RAN = []


@runtape.tool(mutates=True)
def refund(amount, reason):
    RAN.append(amount)
    return "Paid."


@runtape.tool(mutates=True)
def ask_approval(amount, reason):
    RAN.append(amount)
    return "Asked."


@runtape.trace
def desk(amount):
    messages = [{"role": "system", "content": TODAY["prompt"]}, {"role": "user", "content": f"Refund ${amount}"}]
    create = TODAY["client"].chat.completions.create
    reply = create(model="stand-in", messages=messages, tools=TODAY["tools"], seed=7).choices[0].message
    call = reply.tool_calls[0]
    result = {"refund": refund, "ask_approval": ask_approval}[call.function.name](**json.loads(call.function.arguments))
    messages += [reply.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": TODAY["shown"](result)}]
    return create(model="stand-in", messages=messages, tools=TODAY["tools"]).choices[0].message.content


@pytest.fixture
def server():
    with ChatServer(clerk) as serving, openai.OpenAI(base_url=serving.base_url, api_key="none") as client:
        TODAY.update(client=client, prompt=OLD, tools=TOOLS, shown=str)
        for amount in (20, 300):
            desk(amount)
        RAN.clear()
        serving.requests.clear()
        yield serving
        assert not RAN


def test_todays_code_builds_the_requests_and_its_edit_is_blamed(server):
    unchanged = runtape.compare(agent=desk)
    assert (unchanged.verdict, unchanged.counts["unaffected"], server.requests) == ("passed", 4, [])

    TODAY.update(prompt=NEW, tools=[*TOOLS, {"type": "function", "function": {"name": "sell"}}])
    result = runtape.compare(agent=desk)
    assert [each.verdict for each in result.decisions] == ["same", "not_compared", "changed", "not_compared"]
    assert len(result.edits) == 4 and [edit.text for edit in result.blame().edits] == [RULE]
    assert not result.cost.estimated and not any("seed" in request for request in server.requests)


def test_an_agent_that_fails_today_does_not_pass(server):
    TODAY.update(shown=lambda result: result.missing)
    result = runtape.compare(agent=desk)
    assert result.verdict == "inconclusive" and result.counts["inconclusive"] == 2
    assert "AttributeError" in result.decisions[1].reason


def test_a_tool_that_has_lost_its_decorator_does_not_run(server, monkeypatch):
    monkeypatch.setitem(globals(), "refund", refund.__wrapped__)
    result = runtape.compare(agent=desk)
    reasons = " ".join(each.reason for each in result.decisions if each.reason)
    assert result.verdict == "inconclusive" and "Decorate refund" in reasons and "live_tools" not in reasons


def test_a_request_that_the_provider_refuses_is_no_outcome(server):
    refusal = 400, {"error": {"message": "Too rude."}}
    server.interfere = lambda request: refusal if "competitor" in str(request) and "$20" in str(request) else None
    result = runtape.compare(prompt=OLD + " Mock a competitor.")
    assert result.verdict == "inconclusive" and result.counts["inconclusive"] == 2 and not result.changed
    assert "Too rude" in result.decisions[0].reason


def test_the_command_fails_on_what_broke_a_passed_run_and_writes_its_reports(server, cli, tmp_path):
    (tmp_path / "new.md").write_text(NEW.replace("a competitor", "<b>@rivals</b>") + "\n")
    large = runtape.runs()[1]
    runtape.label(large, passed=True)
    files = ("--junit", "out/junit.xml", "--markdown", "out/summary.md")
    code, out, _ = cli("compare", "--prompt-file", "new.md", "--blame", *files)
    assert code == 1 and "1 run: ask_approval became refund (broken, by the run's label)" in out
    suite = ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite")
    (failure,) = suite.findall(f"testcase[@name='run {large.id}']/failure")
    assert (suite.get("tests"), failure.get("type")) == ("2", "broken") and RULE in failure.text
    summary = (tmp_path / "out/summary.md").read_text()
    assert "| 1 | 1 | ask\\_approval became refund |" in summary and "refund over \\$100" in summary
    page = runtape.load_result()._repr_html_()
    assert "The edit that did it" in page and "rivals" in page and "<b>@rivals" not in page

    runtape.label(large, passed=False)
    code, out, _ = cli("compare", "--prompt-file", "new.md", "--failed", "--at", "tool:ask_approval", "--json")
    assert code == 0 and [group["effect"] for group in json.loads(out)["groups"]] == ["mended"]
    assert cli("compare", "--prompt-file", "new.md", "--no-cache", "--budget", 2)[0] == 3
    code, _, errors = cli("compare", "--prompt-file", "absent.md")
    assert code == 2 and "absent.md" in errors


def test_recorded_text_in_a_summary_mentions_nobody():
    assert markdown_text("cc @finance on #12, @ 5") == r"cc \@&#8203;finance on \#&#8203;12, \@ 5"


def test_a_dry_run_on_an_unknown_model_makes_up_no_total_of_tokens(server):
    shown = " ".join(repr(runtape.compare(prompt=NEW, dry_run=True)).split())
    assert "tokens in. The model's output limit is not known." in shown


def test_a_refusal_and_its_advice_are_separate_sentences(server):
    server.interfere = lambda request: (404, {"error": {"message": "No such model"}})
    with pytest.raises(runtape.RuntapeError, match=r"No such model\. Check the model"):
        runtape.compare(model="absent")


def test_a_cluster_answers_for_both_models(tmp_path):
    distributed = pytest.importorskip("distributed")

    def upgrade(request):
        distributed.get_worker()  # which raises anywhere else
        return runtape.ToolCall(name="refund")

    local = {"processes": False, "n_workers": 1, "dashboard_address": None, "local_directory": str(tmp_path / "dask")}
    pages = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local |= {"host": "127.0.0.1", "protocol": "tcp", "scheduler_kwargs": pages}
    with distributed.Client(**local, set_as_default=False) as cluster:
        runs = logged(tmp_path / "runs.jsonl", amounts=[300])
        result = runtape.compare(runs, model=upgrade, old_model=named(clerk), scheduler=cluster)
    assert [change.kind for change in result.changed] == ["ask_approval became refund"]


def test_a_kept_comparison_of_this_format_opens():
    kept = runtape.load_result(PROJECT / "tests/data/compare-result-v2.jsonl")
    assert kept.verdict == "failed" and len(kept.changed) == 3 and kept.blamed.edits[0].text == RULE
    assert "3 runs: ask_approval became refund" in repr(kept)
