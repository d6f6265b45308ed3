import base64
import json
import shutil
import stat

import pytest

import runtape_sdk as runtape
from tests.importing.nursery import PLANTED, SAMPLES, lines_in, models, save, sent


@pytest.mark.parametrize("name", ["langfuse-chat.jsonl", "openllmetry-claude.jsonl", "runtape-responses.jsonl"])
def test_a_stored_import_equals_its_source(cli, name):
    assert cli("import", SAMPLES / name)[0] == 0
    source, stored = runtape.load(SAMPLES / name), runtape.load()
    leave_out = {"steps": {"__all__": {"attributes"}}, "path": True}
    assert stored.model_dump(exclude=leave_out) == source.model_dump(exclude=leave_out)
    assert stat.S_IMODE(stored.path.stat().st_mode) == 0o600


def test_an_import_is_listed_shown_and_ablated_after_its_file_is_gone(cli, tmp_path, server):
    path = shutil.copy(SAMPLES / "openinference-chat.jsonl", tmp_path / "trace.log")
    (imported,) = json.loads(cli("import", path, "--json")[1])
    path.unlink()

    (listed,) = json.loads(cli("ls", "--json")[1])
    assert (listed["id"], listed["name"], listed["model_calls"], listed["status"]) == (
        imported["id"],
        "nursery",
        3,
        "ok",
    )
    assert "refund(order=88)" in cli("show", imported["id"][:8])[1]
    code, printed, _ = cli("ablate", "tool:refund", "--base-url", server.base_url)
    assert code == 0 and PLANTED in printed


def test_it_says_what_is_lacking_and_a_second_import_mends_it(cli, tmp_path, store):
    printed = cli("import", SAMPLES / "genai-chat.jsonl")[1]
    assert "the tools' definitions (pass tools=, or --tools), in 3 model calls" in printed
    assert "import the file again with --tools" in models(runtape.load())[0].missing[0]

    tools = save(tmp_path, [sent("chat")[0]["tools"]], "tools.json")
    printed = cli("import", SAMPLES / "genai-chat.jsonl", "--tools", tools)[1]
    assert "replaced" in printed and "Lacks" not in printed
    (run,) = runtape.runs()
    assert [step.arguments for step in models(run)] == sent("chat")


def test_damage_is_reported_and_stays_on_record(cli, tmp_path):
    save(tmp_path, ["not JSON"], "notes.json")
    save(tmp_path, [*lines_in("runtape-chat.jsonl")[:-2], '{"id":11,"ts'])
    code, printed, errors = cli("import", tmp_path)
    assert code == 0 and "line 12" in printed and "notes.json" in errors
    assert "line 12" in runtape.load().problems[0] and "unfinished" in cli("ls")[1]
    assert cli("import", tmp_path / "notes.json")[0] == 2


def test_secrets_and_the_users_own_patterns_stay_out_of_the_store(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("runtape_sdk.core.redaction._rules", [])
    log = {"api_key": "hunter2hunter2", "messages": [{"role": "user", "content": "I am C-4711"}, {"role": "assistant"}]}
    cli("import", save(tmp_path, [log]), "--redact", r"C-\d+")
    stored = runtape.load().path.read_text()
    assert "hunter2" not in stored and "C-4711" not in stored and "I am" in stored


def test_a_colleagues_run_file_comes_with_its_attachments(cli, tmp_path, monkeypatch):
    image = "data:image/png;base64," + base64.b64encode(bytes(20_000)).decode()
    runtape.trace(lambda photo: "seen")(image)
    theirs = runtape.load()
    assert "already there" in cli("import", theirs.path)[1]

    monkeypatch.setenv("RUNTAPE_DIR", str(tmp_path / "mine"))
    cli("import", theirs.path)
    (mine,), (original,) = runtape.load().steps, theirs.steps
    assert mine.attributes.pop("runtape.imported_from") == theirs.path.name
    assert mine == original and mine.arguments == {"photo": image}
