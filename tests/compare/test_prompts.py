"""How a new prompt reads in each run, and the edits that it comes to. No model is asked."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtape_sdk import BadOption
from runtape_sdk.features.compare.edits import LAYOUT, RequestEdits, TextEdits
from runtape_sdk.features.compare.prompts import PromptSwap, RecordedPrompt
from runtape_sdk.wire.formats import wire_format

CHAT = wire_format("openai.chat")
OLD = "You help {name} on {day}.\nNotes: {notes}\nAsk before a refund. Be brief and kind to all."
NEW = "You help {name} on {day}.\nNotes: {notes}\nBe brief and kind to all. Sign off politely."
VALUES = [
    {"name": "Ann Lee", "day": "3 May 2026", "notes": "She has written twice. It is urgent."},
    {"name": "J. Bob", "day": "4 May 2026", "notes": "None"},
    {"name": "Cy", "day": "9 May 2026", "notes": "A parcel was lost, and he wants\nhis money back!"},
]


def request_with(*blocks):
    return {"messages": [*({"role": "system", "content": text} for text in blocks), {"role": "user", "content": "Hi"}]}


def swapped(new, recorded, old=None, runs=None):
    """Each recorded prompt after the swap, and the swap. A prompt of several blocks is a list."""
    requests = [request_with(*([each] if isinstance(each, str) else each)) for each in recorded]
    prompts = {i: RecordedPrompt.of(runs[i] if runs else str(i), "desk", CHAT, r) for i, r in enumerate(requests)}
    swap = PromptSwap(new, old, prompts)
    edited = (swap.apply(i, CHAT, request)["messages"][:-1] for i, request in enumerate(requests))
    return ["|".join(message["content"] for message in messages) for messages in edited], swap


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (NEW, None),
        (NEW + "\n", OLD + "\n"),
        (NEW.format(**VALUES[1]), None),
        (NEW.format(**VALUES[0]), OLD.format(**VALUES[0])),
        (NEW.replace("{", "{{ ").replace("}", " }}"), None),
    ],
    ids=["template", "both templates", "one run's filling", "both filled", "jinja"],
)
def test_each_run_keeps_its_own_values(new, old):
    prompts, swap = swapped(new, [OLD.format(**values) for values in VALUES], old)
    assert prompts == [NEW.format(**values) for values in VALUES]
    assert not swap.warnings


def test_values_that_no_run_had_are_taken_for_an_example_with_a_warning():
    example = NEW.format(name="Zed", day="30 May 2026", notes="Nothing")
    prompts, swap = swapped(example, [OLD.format(**values) for values in VALUES])
    assert prompts == [NEW.format(**values) for values in VALUES]
    assert '"Zed"' in swap.warnings[0] and "old_prompt" in swap.warnings[0]


def test_a_value_may_move_or_stand_beside_a_rewording():
    recorded = [OLD.format(**values) for values in VALUES]
    moved = "Ask before a refund. Be brief and kind to all.\nNotes: {notes}\nOn {day}, greet {name}."
    assert swapped(moved, recorded, OLD)[0] == [moved.format(**values) for values in VALUES]
    reworded = NEW.replace("You help", "You gladly serve")
    assert swapped(reworded, recorded)[0] == [reworded.format(**values) for values in VALUES]


def test_a_placeholder_that_is_used_again_has_the_same_value():
    new = "Today is {day}. " + NEW + " Call {name} by name."
    prompts, swap = swapped(new, [OLD.format(**values) for values in VALUES])
    assert prompts == [new.format(**values) for values in VALUES] and not swap.warnings


def test_one_run_fills_a_template_and_a_placeholder_with_no_value_is_named():
    prompts, swap = swapped(OLD + " Speak {language} only.", [OLD.format(**VALUES[1])])
    assert prompts == [OLD.format(**VALUES[1]) + " Speak {language} only."]
    assert '"{language}"' in swap.warnings[-1]


def test_one_run_cannot_show_where_a_value_ends_and_a_removed_sentence_begins():
    recorded = [OLD.format(**VALUES[1])]
    assert "Did the edit remove one" in swapped(NEW, recorded)[1].warnings[0]
    assert swapped(NEW, recorded, OLD)[0] == [NEW.format(**VALUES[1])]


def test_an_older_version_of_the_prompt_is_no_template():
    first = "You are a clerk. Be brief and kind to all."
    second, new = f"{first} Ask before a refund.", f"{first} Sign off politely."
    assert swapped(new, [first, second, new])[0] == [new] * 3


def test_other_agents_keep_their_prompts_though_they_share_a_preamble():
    shared = "You work for a shoe shop in a small town. Be brief and kind to all of its customers."
    clerk, critic, poet = f"{shared} Ask before you give a refund.", f"{shared} Grade the draft.", "Write a haiku."
    new = f"{shared} Ask before you give a large refund."
    prompts, swap = swapped(new, [clerk, critic, critic, poet], runs="aabc")
    assert prompts == [new, critic, critic, poet] and "3 of them" in swap.notes[0]


def test_only_the_block_that_it_resembles_is_replaced():
    old, new, clock = "You are a clerk. Ask before a refund.", "You are a clerk. Refund at once.", "It is noon in Oslo."
    assert swapped(new, [[old, clock]])[0] == [f"{new}|{clock}"]
    assert swapped(f"{new}\n\n{clock}", [[old, clock]])[0] == [f"{new}\n\n{clock}"]


def test_a_whole_new_prompt_replaces_the_only_one_and_is_refused_among_several():
    assert swapped("Sell hats.", ["You are a clerk."] * 2)[0] == ["Sell hats."] * 2
    assert swapped("Sell hats.", [[]])[0] == ["Sell hats."]
    with pytest.raises(BadOption, match=r"several system prompts.*old_prompt"):
        swapped("Sell hats.", ["You are a clerk.", "Write one haiku now."])
    with pytest.raises(BadOption, match="like old_prompt"):
        swapped("Sell hats.", ["You are a clerk."], old="Write one haiku now.")


def test_edits_are_added_removed_reworded_or_moved_sentences():
    old = "Go last. Be kind. Smile.\n1. Ask first.\n2. Refund small sums at once.\n3. Sign off."
    new = "Be kind. Smile.\n1. Refund small sums slowly.\n2. Sign off. Sell hats. Go last."
    edits = TextEdits(old, new, "prompt")
    assert [(edit.kind, edit.text, edit.was, edit.line) for edit in edits.edits] == [
        ("changed", "Go last.", "Go last.", 3),
        ("removed", "Ask first.", None, 2),
        ("changed", "Refund small sums slowly.", "Refund small sums at once.", 2),
        ("added", "Sell hats.", None, 3),
    ]
    assert edits.apply({3}) == f"{old} Sell hats."
    assert [edit.text for edit in TextEdits("One. Two.", "One.\n\nTwo.", "prompt").edits] == [LAYOUT]


TEXTS = st.lists(st.sampled_from(["Be kind.", "Be very kind.", "Ask.", " ", "\n", "\n\n- ", "```", "<b>", "好。"]))


@settings(max_examples=30)
@given(TEXTS.map("".join), TEXTS.map("".join))
def test_no_edits_give_the_old_text_and_all_give_the_new(old, new):
    edits = TextEdits(old, new, "prompt")
    assert (edits.apply(()), edits.apply(range(len(edits.edits)))) == (old, new)


def test_tools_and_settings_are_edits_too_and_each_can_be_made_alone():
    def request(description, *others, **options):
        functions = [{"name": "refund", "description": description}, *({"name": name} for name in others)]
        return request_with("Be kind.") | {"tools": [{"function": each} for each in functions], **options}

    edits = RequestEdits(CHAT, request("Pay back. Ask first.", "ask"), request("Pay back.", "ask", "sell", top_p=0.5))
    assert [edit.kind for edit in edits.edits] == ["removed", "added", "added"] and edits.edits[0].text == "Ask first."
    for short, sells, narrow in product([False, True], repeat=3):
        wanted = request("Pay back." + " Ask first." * (not short), "ask", *["sell"] * sells)
        assert edits.apply([short, sells, narrow]) == wanted | ({"top_p": 0.5} if narrow else {})
