"""Whatever happens to the run files or to the index, a listing says what the files say."""

import json
import multiprocessing
import os
import shutil
import sqlite3
from contextlib import closing

import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk.store import catalog, index, summaries
from runtape_sdk.store.importers import read_file
from runtape_sdk.testing import StandIn, call_reply
from tests.conversations.conftest import said
from tests.support.paths import PROJECT

DATA = PROJECT / "tests" / "data"


@pytest.fixture(autouse=True)
def settled_at_once(monkeypatch):
    """The index waits out a file system's tick before it trusts a folder's time. Here each change is a later tick."""
    monkeypatch.setattr(index, "_SETTLED_NS", -1)


def listed(store):
    inputs = [run.input for run in catalog.list_runs(None)]
    os.utime(store / "runs", ns=(0, int.from_bytes(os.urandom(4))))
    assert inputs == [run.input for run in catalog.list_runs(None)]
    return inputs


@pytest.fixture
def indexed(turn, store):
    turn("c", "Refund A-7")
    turn("c", "Thank you.")
    runtape.label(runtape.load(), passed=False)
    assert listed(store) == ["Refund A-7", "Thank you."]
    return store / "index" / index.FILE_NAME


def test_a_store_that_has_not_changed_is_neither_listed_nor_read(indexed, monkeypatch):
    for name in ("summarise_file", "read_file", "_inodes_in"):
        monkeypatch.setattr(index, name, lambda *_: pytest.fail("The files were read."))
    assert len(catalog.list_runs(None)) == 2 and said(runtape.runs(passed=False)) == ["Thank you."]
    with pytest.raises(runtape.UnknownReference, match="tool:refund"):
        runtape.replay("tool:refnd")


def test_files_that_are_deleted_copied_in_or_replaced_are_noticed(indexed, store, tmp_path):
    first, second = (run.path for run in runtape.runs())
    shutil.move(first, tmp_path / "away")
    assert listed(store) == ["Thank you."]
    shutil.copy2(tmp_path / "away", first)
    assert runtape.replay("tool:refund").run.path == first

    (tmp_path / "synced").write_text(first.read_text().replace("u-1", "u-2"))
    (tmp_path / "synced").replace(first)
    second.with_suffix(".labels").rename(first.with_suffix(".labels"))
    assert said(runtape.runs(where={"user": "u-2"}, passed=False)) == ["Refund A-7"]
    second.write_text(second.read_text().replace("Thank you.", "Edited in place."))
    assert listed(store) == ["Refund A-7", "Edited in place."]


def test_a_run_that_ends_a_later_label_and_a_late_step_are_noticed(indexed, store):
    with runtape.trace("open", metadata={"stage": 1}) as run:
        run.metadata["stage"] = 2
        listed(store)
        assert catalog.list_runs(None)[-1].status == "unfinished"
    assert len(runtape.runs(where={"stage": 2})) == 1

    runtape.label(runtape.runs()[1], passed=True)
    assert said(runtape.runs(passed=True)) == ["Thank you."]

    @runtape.tool
    def pages():
        yield from (1, 2)

    with runtape.trace("reader"):
        next(reading := pages())
    listed(store)
    list(reading)
    assert runtape.replay("tool:pages").step.result == [1, 2]


@pytest.mark.parametrize("damage", ["deleted", "garbage", "cut short", "a table dropped", "a row spoilt", "a folder"])
def test_a_damaged_index_loses_nothing(indexed, store, damage):
    if damage == "deleted":
        shutil.rmtree(indexed.parent)
    elif damage in ("garbage", "cut short"):
        indexed.write_bytes(b"not a database" * 99 if damage == "garbage" else indexed.read_bytes()[:5000])
    elif damage == "a folder":
        indexed.unlink()
        indexed.mkdir()
    else:
        with closing(sqlite3.connect(indexed)) as database, database:
            database.execute("DROP TABLE terms" if damage == "a table dropped" else "UPDATE runs SET summary = '{'")
    assert said(runtape.runs(passed=False)) == ["Thank you."] and listed(store) == ["Refund A-7", "Thank you."]
    assert damage == "a folder" or indexed.read_bytes().count(b"Refund A-7") == 1


def test_a_read_only_index_is_completed_in_memory(indexed, store, turn, monkeypatch):
    turn("c", "One more.")
    before, read = indexed.read_bytes(), []
    # File modes do not stop root, so SQLite itself is told that it may not write.
    monkeypatch.setattr(
        index, "_open", lambda path: sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)
    )
    monkeypatch.setattr(index, "summarise_file", lambda path: read.append(path) or summaries.summarise_file(path))
    assert [run.turn for run in catalog.list_runs(None)] == [1, 2, 3]
    assert read == [runtape.load().path] and indexed.read_bytes() == before


def test_a_file_that_holds_no_run_is_named_until_it_is_whole(indexed, store, cli):
    arriving = store / "runs" / "20200101T000000.000000Z-abc.jsonl"
    arriving.touch()
    assert "is empty" in cli("ls")[2] and "is empty" in cli("ls")[2]
    arriving.write_bytes((DATA / "run-format-1.jsonl").read_bytes())
    _, output, complaints = cli("ls", "--json")
    assert len(json.loads(output)) == 3 and not complaints


def test_a_run_of_the_first_release_is_found_by_its_tools_and_parsed_once(indexed, store, monkeypatch):
    old = shutil.copy(DATA / "run-format-1.jsonl", store / "runs" / "20200101T000000.000000Z-abc.jsonl")
    tool = next(step.name for step in read_file(old)[0].steps if step.kind == "tool" and step.name != "refund")
    assert runtape.replay(f"tool:{tool}").run.path == old
    monkeypatch.setattr(index, "read_file", lambda *_: pytest.fail("It was parsed again."))
    assert list(catalog.files_calling("unheard of")) == []


def test_a_few_lines_of_a_file_say_what_all_of_it_says():
    with (
        StandIn(lambda _: call_reply("asked")) as model,
        openai.OpenAI(base_url=model.base_url, api_key="x") as client,
        runtape.trace("outer", metadata={"a": 1, "b": 1}),
        runtape.trace("inner", conversation="c", metadata={"b": 2}),
    ):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": '{"key":"runtape.metadata"'}])
        runtape.tool("ran")(lambda: 1)()
        assert catalog.list_runs(None)[0].conversation == "c"
    run = runtape.load()
    assert summaries.summarise_file(run.path) == [summaries.summarise(run)]
    assert summaries.summarise(run).tools == ("asked", "ran")


def _serve(turn, name):
    for number in range(6):
        turn(name, f"Message {number}.")
        runtape.label(runtape.runs(conversation=name)[number], passed=False, note=name)
        runtape.label(runtape.runs(conversation="c")[0], note=name)
        assert len(runtape.runs(conversation=name, passed=False)) == number + 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_processes_record_label_and_select_at_once(indexed, turn, monkeypatch):
    monkeypatch.setattr(index, "_SETTLED_NS", 5 * 10**7)
    shutil.rmtree(indexed.parent)
    workers = [multiprocessing.get_context("fork").Process(target=_serve, args=(turn, name)) for name in "xyz"]
    for step in ("start", "join"):
        for worker in workers:
            getattr(worker, step)()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
    assert len(runtape.runs(passed=False)) == 19 and len(catalog.list_runs(None)[0].labels) == 18
