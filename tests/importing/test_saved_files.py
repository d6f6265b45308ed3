"""Files as people save them, and as crashes leave them."""

import gzip
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import runtape_sdk as runtape
from runtape_sdk.cli.options import list_in
from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.store import documents, text
from runtape_sdk.store.imported import import_runs
from runtape_sdk.store.importers import Supplied
from runtape_sdk.store.importers.json_strings import parsed
from tests.importing.nursery import SAMPLES, lines_in, models, save, sent, story

SAVED = {
    "byte-order mark": lambda lines: "\n".join(lines).encode("utf-8-sig"),
    "CRLF": lambda lines: "\r\n".join(lines).encode(),
    "CR": lambda lines: "\r".join(lines).encode(),
    "UTF-16": lambda lines: "\r\n".join(lines).encode("utf-16"),
    "UTF-16 without a mark": lambda lines: "\n".join(lines).encode("utf-16-be"),
    "UTF-32": lambda lines: "\r".join(lines).encode("utf-32"),
    "UTF-16 and half a character": lambda lines: "\n".join(lines).encode("utf-16") + b"\n",
    "blank lines": lambda lines: ("\n" + "\n \n\n".join(lines) + "\n\n").encode(),
    "pretty": lambda lines: "\n".join(json.dumps(json.loads(x), indent=2, sort_keys=True) for x in lines).encode(),
    "one list": lambda lines: json.dumps(list(map(json.loads, lines)), indent=1).encode(),
    "gzip in parts": lambda lines: b"".join(gzip.compress(f"{line}\n".encode()) for line in lines),
    "torn last line": lambda lines: "\n".join([*lines, lines[1][:30]]).encode(),
    "torn gzip": lambda lines: gzip.compress("\n".join(lines).encode())[:-6],
}


@pytest.fixture(params=["ours", "openinference-chat.jsonl", "runtape-claude.jsonl", "messages"])
def lines(request):
    if request.param == "ours":
        request.getfixturevalue("record")()
        return runtape.load().path.read_text(encoding="utf-8").splitlines()
    if request.param == "messages":
        return [json.dumps(message, ensure_ascii=False) for message in sent("chat")[2]["messages"]]
    return lines_in(request.param)


def test_however_a_file_was_saved_it_loads_the_same(tmp_path, lines):
    path = save(tmp_path, lines)
    expected = runtape.load(path)
    for name, resave in SAVED.items():
        path.write_bytes(resave(lines))
        run = runtape.load(path)
        assert (run.id, story(run)) == (expected.id, story(expected)), name
        assert len(run.problems) == name.startswith("torn"), name


def test_printed_output_between_the_lines_is_reported_by_number(tmp_path, lines):
    run = runtape.load(save(tmp_path, ["Starting...", "[INFO] ready", *lines, "Done"]))
    assert [problem.split()[1] for problem in run.problems] == ["1", "2", str(len(lines) + 3)]
    assert [str(step.reply) for step in models(run)] == [
        str(s.reply) for s in models(runtape.load(save(tmp_path, lines)))
    ]


def test_a_line_in_another_encoding_is_not_guessed_at(tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes("\n".join(json.dumps(m, ensure_ascii=False) for m in sent("chat")[2]["messages"]).encode("cp1252"))
    assert runtape.load(path).problems == ("line 4 is not UTF-8 or UTF-16 text (save the file as UTF-8)",)


@pytest.mark.parametrize(
    "read",
    [lambda path: Supplied.of(None, path).tools, lambda path: list_in(path, "the right calls")],
    ids=["tools", "truth"],
)
def test_a_file_that_must_be_whole_is_read_the_same_ways_and_refused_when_damaged(tmp_path, read):
    items = [{"name": "water", "description": '20 °C, \ufffd "a,]'}, {"name": "prune"}]
    path = tmp_path / "file.json"
    for name, resave in (SAVED | {"trailing comma": lambda lines: f"[{','.join(lines)},\n]".encode()}).items():
        if not name.startswith("torn"):
            path.write_bytes(resave([json.dumps(item, ensure_ascii=False) for item in items]))
            assert read(path) == items, name
    damaged = {
        "line 3 is not valid JSON": b'[\n{"name": "water"},\n{"name": prune}\n]',
        "line 2 is not UTF-8": '{"name": "prune"}\r{"name": "20 °C"}'.encode("cp1252"),
        "gzip data breaks off": gzip.compress(b'{"name": "prune"}')[:-6],
    }
    for reason, content in damaged.items():
        path.write_bytes(content)
        with pytest.raises(runtape.RuntapeError, match=reason):
            read(path)


def test_our_own_steps_say_which_line_they_needed(tmp_path, record):
    record()
    lines = runtape.load().path.read_text(encoding="utf-8").splitlines()
    run = runtape.load(save(tmp_path, [lines[0], lines[1][:200], *lines[2:]]))
    assert [step.missing for step in models(run)] == [("messages from a damaged line (line 2)",)] * 2


@pytest.mark.parametrize("indent", [None, 2])
def test_a_list_of_records_that_breaks_off_keeps_the_whole_ones(tmp_path, indent):
    runs = runtape.runs(save(tmp_path, [json.dumps(sent("chat"), indent=indent)[:-300]]))
    assert [len(models(run)) for run in runs] == [0, 1] and len(runs[0].problems) == 1


def test_past_a_limit_the_refusal_names_it(tmp_path, monkeypatch):
    for depth in (text.MAX_DEPTH + 1, 100_000):
        with pytest.raises(UnreadableFile, match=r"line 1 is nested too deeply .* 200 levels"):
            runtape.runs(save(tmp_path, ["[" * depth + "]" * depth]))

    monkeypatch.setattr(text, "MAX_FILE_BYTES", 2**20)
    (tmp_path / "big.gz").write_bytes(gzip.compress(b" " * 2**21))
    with pytest.raises(UnreadableFile, match="unpacks to more than 1 MiB"):
        runtape.runs(tmp_path / "big.gz")
    with pytest.raises(UnreadableFile, match="is more than 1 MiB"):
        runtape.runs(save(tmp_path, [" " * 2**21]))

    monkeypatch.setattr(documents, "MAX_LINE_LENGTH", 1100)
    (run, _) = runtape.runs(save(tmp_path, sent("chat")))
    assert run.problems == ("line 3 is longer than 1,100 characters, which is the limit",)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "is empty"), (b"a b\n1 2\n", "line 1"), (b'{"a": 1}', "Known formats"), (b"PK\x03\x04....", "zip archive")],
)
def test_a_file_with_no_run_says_why(tmp_path, content, reason):
    (tmp_path / "file.json").write_bytes(content)
    with pytest.raises(UnreadableFile, match=reason):
        runtape.runs(tmp_path / "file.json")


def spoil(value, data):
    """The value with one thing in it replaced, looking inside JSON text too."""
    if isinstance(value, str) and (inner := parsed(value)) is not value:
        return json.dumps(spoil(inner, data))
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 19)) < 19:
        keys = list(value) if isinstance(value, dict) else list(range(len(value)))
        key = data.draw(st.sampled_from(keys + [k for k in keys if len(json.dumps(value[k])) > 100] * 8))
        value[key] = spoil(value[key], data)
        return value
    return data.draw(st.sampled_from([None, -1, 1e30, True, "", "x", [], [None], {}, [{}], {"type": []}]))


@settings(suppress_health_check=list(HealthCheck))
@given(st.sampled_from(sorted(p.name for p in SAMPLES.glob("*.json*") if "langchain" not in p.name)), st.data())
def test_a_value_of_the_wrong_type_never_ends_in_a_crash(tmp_path, name, data):
    values = [document.value for document in documents.scan(SAMPLES / name)[0]]
    chosen = data.draw(st.integers(0, len(values) - 1))
    values[chosen] = spoil(values[chosen], data)
    try:
        runs = runtape.runs(save(tmp_path, map(json.dumps, values)))
    except UnreadableFile:
        return
    assert [len(runtape.load(each.path).steps) for each in import_runs(runs)] == [len(run.steps) for run in runs]
