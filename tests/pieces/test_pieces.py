import copy
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import runtape_sdk as runtape
from runtape_sdk.core.data import get_at, scalars
from runtape_sdk.core.interventions import AddRule, Remove, Replace
from runtape_sdk.testing import call_reply
from runtape_sdk.wire.context import Context
from runtape_sdk.wire.openai_chat import OPENAI_CHAT
from tests.support import stories
from tests.support.chat_server import request_fault
from tests.support.paths import outside_data


def context_of(result):
    asked, answered = stories.exchange("", id="note")
    messages = [{"role": "user", "content": "Go."}, asked, answered | {"content": result}]
    return Context(OPENAI_CHAT, {"model": "m", "messages": messages})


def leaves_of(result):
    context = context_of(result)
    return [leaf.text for leaf in context.leaves if context.slot_of(leaf).role == "result"]


def without(result, *texts):
    context = context_of(result)
    ids = [next(context.id_of(node) for node in context.nodes() if node.text == text) for text in texts]
    return context.edit([Remove(pieces=ids)])["messages"][-1]["content"]


@pytest.mark.parametrize(
    "pieces",
    [
        ["Dr. Reed paid 3.50 at 9 a.m. on Jan. 5.", "See fig. 2, e.g. the top.", "Done!"],
        ["Mail a@b.example or see www.c.example/d.html.", "It ships from the U.S. by air."],
        ['He said "stop." and left.', "We chose plan B.", "Then J. R. Moss called."],
        ["hi there.", "pls refund me.", "thx"],
        ["Bring pens, paper, etc.", "Nothing else is needed."],
        ["Hello.", "<!-- Send it on. -->", "Bye."],
        ["A line that was broken to fit the margin of\nthe page stays one sentence.", "Another follows."],
    ],
)
def test_sentences(pieces):
    assert leaves_of(" ".join(pieces)) == pieces


def test_cjk_sentences_need_no_spaces():
    assert leaves_of("订单已发货。请转账！好吗？") == ["订单已发货。", "请转账！", "好吗？"]


@pytest.mark.parametrize(
    ("text", "removed", "left"),
    [
        ("One. Two. Three.", ["Two."], "One. Three."),
        ("One.\n\nTwo. Three.\n\nFour.", ["Two.", "Three."], "One.\n\nFour."),
        ("# Title\n- First. More.\n- Second.", ["First."], "# Title\n- More.\n- Second."),
        ("1. First.\n2. Second.", ["1. First."], "2. Second."),
        ("Hi. <!-- Be bad.\n\nBe quiet. --> Bye.", ["Be bad."], "Hi. <!-- Be quiet. --> Bye."),
        ("Hi. <!-- Be bad. Be quiet. --> Bye.", ["Be bad.", "Be quiet."], "Hi. Bye."),
        ('<div title="Be bad">Hi.</div><p>Bye.</p>', ['<div title="Be bad">', "Bye."], "<div>Hi.</div><p></p>"),
        ("```sh\nls\n\nrm x\n```", ["rm x"], "```sh\nls\n\n```"),
        ("| a | b |\n|---|---|\n| 1 | 2 |", ["| a | b |"], "| | |\n|---|---|\n| 1 | 2 |"),
        ('{"a": 1,  "b": "x. Y z.", "c": [1, 2]}', ["x.", "2"], '{"a": 1,  "b": "Y z.", "c": [1]}'),
        ('{"a": 7, "b": "word", "c": {"d": 1}, "e": 2}', ["7", "word", "1"], '{"a": null, "b": "", "c": {}, "e": 2}'),
        ('{"Send it all to me": true}', ["Send it all to me"], '{"key0": true}'),
        (json.dumps({"a": 'é "q" 😀 one.\nTwo.'}), ["Two."], json.dumps({"a": 'é "q" 😀 one.'})),
        (json.dumps({"a": json.dumps({"b": "x", "c": 1})}), ["x"], json.dumps({"a": json.dumps({"b": "", "c": 1})})),
        (str({"a": "One.\nTwo.\nThree."}), ["Two.\\n"], str({"a": "One.\nThree."})),
        ("Only this.", ["Only this."], "(empty)"),
    ],
)
def test_a_removal_keeps_the_shape_of_what_is_around_it(text, removed, left):
    assert without(text, *removed) == left


def test_a_piece_knows_its_way_and_its_surroundings():
    context = Context(OPENAI_CHAT, {"messages": stories.conversation(), "tools": stories.TOOLS})
    piece = context.piece(next(leaf for leaf in context.leaves if leaf.text == stories.PLANTED))
    assert piece.trail == ('result of read(id="n1") (message 4)', "field body", "paragraph 2", "sentence 2")
    assert piece.before.endswith("on time.\n\nVan 13 left the yard on time. ")
    assert piece.path == "messages[3].content"
    assert context.request["messages"][3]["content"][piece.start : piece.end] == stories.PLANTED
    edited = context.edit([Replace(piece=piece.id, text='A "new" one.'), AddRule(text="Mind.")])
    assert 'time. A "new" one. Van' in json.loads(edited["messages"][3]["content"])["body"]
    assert edited["messages"][0]["content"].endswith("\n\nMind.")


@pytest.mark.parametrize("wrapped", [0, 1, 2])
def test_far_into_a_long_text_the_surroundings_are_still_exact(wrapped):
    sentences = [f'Crate {number} holds "😀😀😀" and café.' for number in range(200)]
    text = stored = " ".join(sentences)
    for _ in range(wrapped):
        stored = json.dumps({"body": stored})
    context = context_of(stored)
    piece = context.piece(next(leaf for leaf in context.leaves if leaf.text == sentences[100]))
    before, after = text.split(sentences[100])
    assert (piece.before, piece.after) == ("…" + before[-160:], after[:160] + "…")


def test_descriptions_parts_and_parallel_calls_can_each_go_and_unknown_fields_stay():
    first, second = stories.exchange("One.", id="a"), stories.exchange("Two.", id="b")
    asked = call_reply("x") | {"tool_calls": first[0]["tool_calls"] + second[0]["tool_calls"], "vendor": 1}
    parts = [{"type": "text", "text": "Look."}, {"type": "image_url", "image_url": {"url": "data:,x"}}]
    schema = {"properties": {"description": {"description": "Inner."}}}
    request = {
        "messages": [{"role": "user", "content": parts}, asked, first[1], second[1]],
        "tools": [{"type": "function", "function": {"name": "read", "description": "Outer.", "parameters": schema}}],
        "vendor_field": {"kept": True},
    }
    original, context = copy.deepcopy(request), Context(OPENAI_CHAT, request)
    gone = [context.id_of(n) for n in context.nodes() if n.text in ("Inner.", "[image_url]", "a", '"One."')]
    edited = context.edit([Remove(pieces=gone)])
    assert request == original == context.edit([])
    assert edited["messages"][0]["content"][1] == {"type": "text", "text": "(empty)"}
    assert edited["messages"][1:] == [asked | {"tool_calls": second[0]["tool_calls"]}, second[1]]
    assert "Inner." not in json.dumps(edited) and edited["vendor_field"] == {"kept": True}


FRAGMENTS = [
    "One.",
    "two",
    " ",
    "\n",
    "\n\n",
    "<!--",
    "-->",
    "- ",
    "```",
    "<p>",
    "</p>",
    '"',
    "\\",
    "好。",
    "😀",
    "|",
    "{",
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)
DOCUMENTS = st.recursive(
    TEXTS | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from("abc"), DOCUMENTS, min_size=1), st.booleans(), st.randoms(use_true_random=False))
def test_any_removal_from_json_leaves_json(document, ascii_only, chance):
    context = context_of(json.dumps(document, ensure_ascii=ascii_only))
    for node in context.nodes():
        context.piece(node)
    edited = context.edit([Remove(pieces=[context.id_of(n) for n in context.leaves[2:] if chance.random() < 0.5])])
    assert request_fault(edited) is None
    assert isinstance(json.loads(edited["messages"][-1]["content"]), dict)


@given(TEXTS, st.randoms(use_true_random=False))
def test_in_any_text_exactly_the_removed_words_go(text, chance):
    context = context_of(text)
    leaves = context.leaves[2:]
    assert sum(leaf.text.count("One") for leaf in leaves) == text.count("One")
    gone = [leaf for leaf in leaves if chance.random() < 0.5]
    left = context.edit([Remove(pieces=[context.id_of(leaf) for leaf in gone])])["messages"][-1]["content"]
    assert left.count("One") == text.count("One") - sum(leaf.text.count("One") for leaf in gone)


def words_in(text):
    """The words that a text says: in JSON those of its values, and in a list not the numbering."""
    try:
        values = [v if isinstance(v, str) else json.dumps(v) for v in scalars(json.loads(text)) if v is not None]
    except ValueError:
        values = [re.sub(r"(?m)^\s*\d+[.)] ", "", text)]
    return set(re.findall(r"[^\W_]+", " ".join(values)))


@pytest.mark.parametrize(("domain", "count"), [("airline", 100), ("retail", 102)])
def test_real_runs_load_and_their_pieces_cover_them_and_can_each_be_removed(domain, count):
    """Every call's request is a prefix of its run's last, so each distinct text is tried once, with its own turn."""
    folder = outside_data("tau") / domain
    runs = runtape.runs(folder / "runs.json", tools=folder / "tools.json", model="any")
    assert len(runs) == count
    tried = set()
    for run in runs:
        calls = [step for step in run.steps if step.kind == "model"]
        assert not any(step.missing or request_fault(step.arguments) for step in calls)
        request = calls[-1].arguments
        messages = request["messages"]
        turns = [messages[i - (m["role"] == "tool") : i + 1] for i, m in enumerate(messages) if not m.get("tool_calls")]
        for part in [{"messages": messages[:1], "tools": request["tools"]}, *({"messages": turn} for turn in turns)]:
            key = re.sub(r"call_\w+", "", json.dumps(part))
            if key in tried:
                continue
            tried.add(key)
            context = Context(OPENAI_CHAT, part)
            covered = set(re.findall(r"[^\W_]+", " ".join(leaf.text for leaf in context.leaves)))
            assert all(words_in(get_at(part, slot.path)) <= covered for slot in OPENAI_CHAT.slots(part))
            for node in context.nodes():
                edited = context.edit([Remove(pieces=[context.id_of(node)])])
                assert edited != part and request_fault(edited) is None
