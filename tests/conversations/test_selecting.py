"""A chat service's runs are grouped, labelled and selected."""

import json
import shutil
import uuid
from datetime import UTC, date, datetime, timedelta

import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk.testing import StandIn, call_reply, text_reply
from tests.conversations.conftest import said
from tests.support.paths import PROJECT

DATA = PROJECT / "tests" / "data"


@pytest.fixture
def service(turn):
    turn("c-1", "Hello there.")
    turn("c-2", "Refund A-7", user=17)
    turn("c-1", "Refund B-9")
    turn("c-1", "Thank you.")
    first, other, wrong, _ = runtape.runs()
    runtape.label(first, passed=False)
    runtape.label(first.id[:8], passed=True)
    runtape.label(other, passed=True)
    runtape.label(wrong.path, passed=False, note="wrong order")
    runtape.label(wrong, note="told billing")
    return wrong


@pytest.mark.parametrize("place", ["the store", "a copy of it", "a plain folder"])
def test_runs_are_selected_alike_wherever_they_lie(service, store, tmp_path, place):
    source = (
        None
        if place == "the store"
        else shutil.copytree(store / "runs", tmp_path / "copy" / place.replace("a copy of it", "runs"))
    )
    source = source.parent if place == "a copy of it" else source

    def selected(**selection):
        return said(runtape.runs(source, **selection))

    assert selected(conversation="c-1") == ["Hello there.", "Refund B-9", "Thank you."]
    assert selected(where={"user": 17}) == selected(where={"user": "17"}) == ["Refund A-7"]
    assert selected(passed=True) == ["Hello there.", "Refund A-7"]
    assert selected(passed=False) == ["Refund B-9"]
    assert selected(passed=True, where={"user": "u-1"}, conversation="c-1", since="1h") == ["Hello there."]
    moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=service.steps[0].started_ns // 1000)
    assert selected(since=moment) == ["Refund B-9", "Thank you."]
    assert selected(until=moment.isoformat()) == ["Hello there.", "Refund A-7"]
    assert len(selected(since=date(2020, 1, 1), until=str(date.today()))) == 4
    assert selected(conversation="c-") == selected(where={"team": "u-1"}) == selected(until="1h") == []
    assert not (tmp_path / "copy" / "index").exists()


@pytest.mark.parametrize(
    ("selection", "why"),
    [
        ({"since": "yesterday"}, "since takes an age"),
        ({"since": "1h", "until": "2h"}, "must come before"),
        ({"passed": "no"}, "True or False"),
        ({"where": "user=1"}, "metadata by name"),
    ],
)
def test_a_selection_that_makes_no_sense_is_refused(selection, why):
    with pytest.raises(runtape.BadOption, match=why):
        runtape.runs(**selection)


def test_ls_tells_turns_apart(service, cli):
    heading, _, *rows = cli("ls", "--conversation", "c-1")[1].splitlines()
    assert heading == "Runs of chat_turn"
    assert [row.split()[3:] for row in rows] == [
        ["c-1", "#1", "0/0", "ok", "passed", "Hello", "there."],
        ["c-1", "#2", "0/1", "ok", "failed", "Refund", "B-9"],
        ["c-1", "#3", "0/0", "ok", "Thank", "you."],
    ]
    (listed,) = json.loads(cli("ls", "--failed", "--metadata", "user=u-1", "--json")[1])
    assert (listed["id"], listed["turn"], listed["labels"][0]["note"]) == (service.id, 2, "wrong order")
    assert "fits the selection: conversation 'c-9'" in cli("ls", "--conversation", "c-9")[1]


def test_ls_shows_the_latest_unless_asked_for_all(turn, cli):
    for number in range(52):
        turn("c", f"Message {number}.")
    latest = cli("ls")[1]
    assert "Message 1." not in latest and "c #3 " in latest and "These are the latest 50" in latest
    assert "Message 0." in cli("ls", "--all")[1] and len(json.loads(cli("ls", "--json")[1])) == 52


def test_grep_and_diff_take_a_selection(service, cli):
    found = json.loads(cli("grep", "Refund", "--conversation", "c-1", "--json")[1])
    assert found["searched"] == 3 and [trail["run_id"] for trail in found["trails"]] == [service.id]
    compared = json.loads(cli("diff", "label:passed", "label:failed", "--conversation", "c-1", "--json")[1])
    assert [(pair["good_run"], pair["bad_run"]) for pair in compared["pairs"]] == [(runtape.runs()[0].id, service.id)]
    for command in (["grep", "Refund"], ["triage"], ["diff", "label:passed", "label:failed"]):
        code, _, complaint = cli(*command, "--conversation", "c-9")
        assert code == 2 and "No run fits the selection" in complaint


def test_triage_takes_the_runs_that_were_labelled_as_failed(cli):
    with (
        StandIn(lambda _: call_reply("refund")) as model,
        openai.OpenAI(base_url=model.base_url, api_key="x") as client,
    ):
        for question in ("Is it in stock?", "Where is it?"):
            with runtape.trace("desk", conversation=7) as run:
                client.chat.completions.create(model="m", messages=[{"role": "user", "content": question}])
        assert cli("label", run.id, "--failed", "--note", "no refund was due")[1].endswith(
            "failed: no refund was due\n"
        )
        planned = json.loads(cli("triage", "--failed", "--called", "refund", "--dry-run", "--json")[1])
    assert [each["run_id"] for each in planned["runs"]] == [run.id]
    # A block has no arguments, so the listing has what the model was asked.
    assert [each["input"] for each in json.loads(cli("ls", "--conversation", "7", "--json")[1])] == [
        "Is it in stock?",
        "Where is it?",
    ]


def test_a_method_names_its_conversation_and_an_inner_trace_does_so_for_the_run():
    class Chat:
        id = uuid.UUID(int=5)

        @runtape.trace(conversation=lambda self: self.id, metadata=lambda **given: {"tone": given["tone"]})
        def send(self, message, *, tone="kind"):
            return message

    with runtape.trace("request", metadata={"route": "/chat"}):
        Chat().send("Hello.")
    (run,) = runtape.runs(conversation=Chat.id, where={"tone": "kind", "route": "/chat"})
    assert run.conversation == str(Chat.id)


def test_a_function_that_fails_costs_a_note_and_one_that_cannot_work_is_refused_at_once(caplog):
    assert runtape.trace(conversation=lambda body: body["chat"], metadata=lambda: 3)(lambda body: "fine")({}) == "fine"
    run = runtape.load()
    assert run.conversation is None and "conversation= gave nothing. It raised KeyError." in caplog.text
    assert "It must be a dictionary" in run.steps[0].notes[1]
    with pytest.raises(runtape.BadOption, match=r"none named 'chat'\. There are: chat_id"):
        runtape.trace(conversation=lambda chat: chat)(lambda chat_id: None)


def test_the_first_label_format_opens_and_damage_costs_only_its_line(turn):
    turn("c", "Hello.")
    file = runtape.load().path.with_suffix(".labels")
    shutil.copy(DATA / "labels-v1.labels", file)
    run = runtape.load()
    assert [label.passed for label in run.labels] == [True, False, None] and run.passed is False
    assert run.labels[1].note.endswith("wrong order") and run.labels[1].time == datetime(2026, 3, 1, 14, 31, tzinfo=UTC)

    with file.open("a") as damaged:
        damaged.write('{"format": "runtape.label", "version": 2}\n{"format": "runtape.la')
    runtape.label(run, passed=True)
    run = runtape.load()
    assert len(run.labels) == 4 and run.passed is True
    assert "label format 2" in run.problems[0] and "line 5" in run.problems[1]


def test_labels_follow_a_run_through_import_and_go_with_it_in_a_prune(service, store, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("RUNTAPE_DIR", str(other := tmp_path / "other"))
    with pytest.raises(runtape.UnknownReference, match="Add it with `runtape-sdk import`"):
        runtape.label(service, passed=True)
    cli("import", service.path)
    assert [label.note for label in runtape.load().labels] == ["wrong order", "told billing"]

    log = tmp_path / "log.json"
    log.write_text(json.dumps([{"role": "user", "content": "Private words."}, {"role": "assistant", "content": "Hi."}]))
    cli("import", log, "--model", "m")
    runtape.label(runtape.load(), passed=False)
    assert "replaced" in cli("import", log, "--model", "m")[1].lower()
    assert len(runtape.runs(passed=False)) == 2 and len(list(other.glob("runs/*.labels"))) == 2

    runtape.prune(keep=0)
    left = b"".join(file.read_bytes() for file in other.rglob("*") if file.is_file())
    assert b"Private words" not in left and b"wrong order" not in left


def test_labelling_does_nothing_in_a_replay_or_with_recording_off(turn, monkeypatch):
    turn("c", "Hello.")
    earlier = runtape.load().id
    with (
        StandIn(lambda _: text_reply("Sorry.")) as model,
        openai.OpenAI(base_url=model.base_url, api_key="x") as client,
    ):

        @runtape.trace
        def complain():
            runtape.label(earlier, passed=False)
            client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Wrong."}])

        complain()
        runtape.replay(runtape.load().steps[1]).resume(complain, live=False)
    assert len(runtape.load(earlier).labels) == 1

    monkeypatch.setenv("RUNTAPE_DISABLED", "1")
    with runtape.trace("off") as run:
        assert runtape.label(run.id, passed=True).passed
    with pytest.raises(runtape.BadOption, match="needs a verdict"):
        runtape.label(earlier)


def test_any_text_serves_as_an_id_a_value_and_a_note(turn, cli):
    odd = "a'; -- [red]\x1b[2J \ud800 \u2028\x00"
    turn(odd, odd, user=odd)
    runtape.label(runtape.load(), passed=False, note=odd)
    (run,) = runtape.runs(conversation=odd, where={"user": odd}, passed=False)
    assert (run.conversation, run.labels[0].note) == (odd, odd)
    for command in ("ls", "show"):
        code, printed, _ = cli(command)
        assert code == 0 and "[red]" in printed and "\x1b" not in printed
