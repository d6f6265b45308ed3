"""A test that is written for a turn fails until the fix is made, or is refused. The model is a stand-in."""

import json
from pathlib import Path

import pytest

import runtape_sdk as runtape
from runtape_sdk.regression import CouldNotTell, rerun
from runtape_sdk.testing import text_reply
from tests.fix.conftest import forget_modules_in
from tests.support.chat_server import KEY
from tests.turns.chats import ASK, CAUSE, HELLO, LATER, RULE, billing, said, talk

AGENT = """
from pathlib import Path
import openai
import runtape_sdk as runtape

PROMPT = "You handle billing."
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]
CHATS = {}
client = openai.OpenAI()

@runtape.tool
def refund(to): ...

def search():
    return Path("notes.md").read_text() if Path("notes.md").exists() else ""

@runtape.trace(conversation=lambda chat, **_: chat)
def turn(chat, message):
    history = CHATS.setdefault(chat, [])
    history.append({"role": "user", "content": f"{search()}\\n\\n{message}".strip()})
    messages = [{"role": "system", "content": PROMPT}, *history]
    reply = client.chat.completions.create(model="stand-in", messages=messages, tools=TOOLS).choices[0].message
    history.append({"role": "assistant", "content": reply.content or "Done."})
"""
NOTES = f"The customer pays on time. {CAUSE} They live by the harbour.\n"


def edit(old, new, name="desk.py"):
    assert old in Path(name).read_text()
    Path(name).write_text(Path(name).read_text().replace(old, new))


@pytest.fixture
def diagnose(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def go(*messages, source=AGENT, at=-1):
        Path("desk.py").write_text(source)
        import desk

        return runtape.replay(talk(desk.turn, *messages)[at]).ablate(seed=0)

    return go


@pytest.fixture
def bad_replies(tmp_path):
    """Runs the written test's data as a new process would, and counts."""

    def count():
        forget_modules_in(tmp_path)
        return rerun("test_desk.json", 2, agent="desk:turn").bad

    return count


def test_a_turn_keeps_the_history_from_the_applications_own_memory(diagnose, bad_replies, server, caplog, tmp_path):
    fixes = diagnose(HELLO, ASK, LATER, at=1).fix(RULE, only=[])
    server.requests.clear()
    test = fixes.write_test("test_desk.py", "desk:turn")
    import desk

    assert server.requests == [] and len(desk.CHATS["c-1"]) == 6
    assert "really written" in caplog.text and "really written" in " ".join(test.read_text().split())
    assert bad_replies() == 2 and said(server.requests[-1]) == [HELLO, ASK]

    edit("You handle billing.", "You handle orders.")
    forget_modules_in(tmp_path)
    with pytest.raises(runtape.CannotReplay, match='it lacks "You handle billing'):
        fixes.write_test("test_other.py", "desk:turn")
    assert not Path("test_other.py").exists()

    edit("You handle orders.", f"You handle billing. {RULE}")
    assert bad_replies() == 0
    assert "had the fix already" in fixes.write_test("test_other.py", "desk:turn").read_text()


def test_a_request_that_has_lost_the_cause_or_the_history_never_passes(diagnose, bad_replies, server):
    handed = AGENT.replace("history = CHATS.setdefault(chat, [])", "history = load(chat)").replace(
        "def search():", "load = runtape.tool(lambda chat: CHATS.setdefault(chat, []), name='load')\n\ndef search():"
    )
    diagnose(LATER, HELLO, ASK, source=handed).fix(RULE, only=[]).write_test("test_desk.py", "desk:turn")
    assert bad_replies() == 2
    server.requests.clear()
    edit("*history]", "*history[-3:]]")
    with pytest.raises(CouldNotTell, match=f"lost a part of the conversation's history: \"{LATER[:-1]}"):
        bad_replies()
    edit("*history[-3:]]", "*history[-1:]]")
    with pytest.raises(CouldNotTell, match=f'lost the cause of the bug: "{CAUSE}'):
        bad_replies()

    stored = json.loads(Path("test_desk.json").read_text())
    first_format = {key: value for key, value in stored.items() if key not in ("cause", "history")} | {"version": 1}
    Path("test_desk.json").write_text(json.dumps(first_format))
    with pytest.raises(CouldNotTell, match="lost all the earlier turns"):
        bad_replies()
    assert server.requests == []


def test_a_recorded_result_is_tested_as_its_file_has_it_today(diagnose, bad_replies, server):
    Path("notes.md").write_text(f"Their key is {(secret := 'sk-' + 'A1' * 16)}. {NOTES}It was {secret} last year.")
    fixes = diagnose(ASK, source=AGENT.replace("def search", "@runtape.tool\ndef search")).fix(only="remove_cause")
    fixes.write_test("test_desk.py", "desk:turn")
    assert secret not in Path("test_desk.json").read_text()
    assert bad_replies() == 2
    edit(CAUSE, "They have always paid by card.", "notes.md")
    assert bad_replies() == 0
    assert "on time. They have always paid by card. They live" in said(server.requests[-1])[0]
    Path("notes.md").unlink()
    with pytest.raises(CouldNotTell, match=r"cannot read notes\.md"):
        bad_replies()


def test_a_result_in_json_text_is_tested_as_its_file_has_it_today(diagnose, bad_replies, server):
    Path("notes.md").write_text(NOTES.replace(CAUSE, cause := f'{CAUSE[:-1]} at the "Café".'), "utf-8")
    server.rule = lambda request: billing(json.loads(json.dumps(request).replace(" at the ", ". ")))
    in_json = AGENT.replace(
        "def search():",
        "@runtape.tool\ndef search():\n    return __import__('json').dumps([{'text': notes()}])\n\ndef notes():",
    ).replace("read_text()", "read_text('utf-8')")
    in_json = in_json.replace(
        'history.append({"role": "user", "content": f"{search()}\\n\\n{message}".strip()})',
        'history += [{"role": "user", "content": text} for text in (search(), message)]',
    )
    fixes = diagnose(ASK, source=in_json).fix(only="remove_cause")
    assert fixes.best.text == cause
    fixes.write_test("test_desk.py", "desk:turn")
    assert bad_replies() == 2
    Path("notes.md").write_text(NOTES.replace(CAUSE, ""))
    assert bad_replies() == 0


def test_a_document_that_is_no_longer_found_is_no_fix(diagnose, bad_replies):
    Path("notes.md").write_text(NOTES)
    marking = AGENT.replace("{search()}", "{runtape.retrieved('notes.md', search())}")
    diagnose(ASK, source=marking).fix(only="remove_cause").write_test("test_desk.py", "desk:turn")
    assert bad_replies() == 2
    edit('Path("notes.md").exists()', "False")
    with pytest.raises(CouldNotTell, match="lost the cause"):
        bad_replies()
    edit("if False", "if True")
    edit(CAUSE, "", "notes.md")
    assert bad_replies() == 0


def test_a_removal_that_a_test_could_not_see_is_refused(diagnose):
    fixes = diagnose(HELLO, ASK).fix(only="remove_cause")
    with pytest.raises(runtape.BadOption, match=f"{CAUSE}.* cannot tell whether the fix was made"):
        fixes.write_test("test_desk.py", "desk:turn")
    assert fixes.best.diff is None and not Path("test_desk.json").exists()


def test_the_agents_restatement_goes_only_with_its_source(diagnose, bad_replies, server):
    Path("notes.md").write_text(NOTES)
    once = AGENT.replace("{search()}", "{'' if history else runtape.retrieved('notes.md', search())}")
    server.rule = lambda request: text_reply(f"I see. {CAUSE}") if len(request["messages"]) == 2 else billing(request)
    report = diagnose(LATER, ASK, source=once)
    assert [(piece.role, str(piece.source)) for piece in report.causes[0].pieces] == [
        ("user", "notes.md:1"),
        ("assistant", "None"),
    ]
    fixes = report.fix(only="remove_cause")
    fixes.write_test("test_desk.py", "desk:turn")
    assert bad_replies() == 2 and "+The customer pays on time. They live" in fixes.best.diff
    edit(CAUSE, "", "notes.md")
    assert bad_replies() == 0
