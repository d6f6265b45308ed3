"""Whatever is removed or replaced, the provider accepts what is left."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtape_sdk.core.interventions import AddRule, Remove, Replace
from runtape_sdk.wire.context import Context
from runtape_sdk.wire.formats import wire_format
from tests.support.anthropic_server import check_request
from tests.support.responses_server import check_items

MARK = {"cache_control": {"type": "ephemeral"}}
IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
SCHEMA = {"type": "object", "properties": {"id": {"type": "string", "description": "Which one."}}}


def text(words):
    return {"type": "text", "text": words}


def use(number):
    return {"type": "tool_use", "id": f"t{number}", "name": "read", "input": {"id": f"mail {number}"}}


def result(number, content, **more):
    return {"type": "tool_result", "tool_use_id": f"t{number}", "content": content, **more}


def call(number):
    return {
        "type": "function_call",
        "id": f"fc{number}",
        "call_id": f"c{number}",
        "name": "read",
        "arguments": '{"id": "x"}',
    }


def output(number, content):
    return {"type": "function_call_output", "call_id": f"c{number}", "output": content}


def thought(number, **more):
    return {"type": "reasoning", "id": f"rs{number}", "summary": [], **more}


THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "bound to another request"}
MESSAGES = {
    "model": "m",
    "max_tokens": 9,
    "a_field_from_next_year": 1,
    "system": [text("Be brief. Be kind.") | MARK],
    "tools": [{"name": "read", "description": "Reads mail.", "input_schema": SCHEMA}],
    "messages": [
        {"role": "user", "content": [text("Look. Then act."), IMAGE | MARK]},
        {"role": "assistant", "content": [THINKING, use(1), use(2)]},
        {"role": "user", "content": [result(1, "One. Two."), result(2, [text('{"body": "Three."}'), IMAGE])]},
        {"role": "assistant", "content": [text("Let me look again."), THINKING, use(3)]},
        {"role": "user", "content": [result(3, "It failed.", is_error=True)]},
        {"role": "assistant", "content": [THINKING]},
        {"role": "user", "content": "Go on."},
        {"role": "assistant", "content": [use(4)]},
        {"role": "user", "content": [result(4, "Four."), text("Hurry.")]},
        {"role": "assistant", "content": [use(5)]},
        {"role": "user", "content": [result(5, "Five.")]},
    ],
}
SAID = {"type": "message", "id": "m1", "role": "assistant", "content": [{"type": "output_text", "text": "Again."}]}
RESPONSES = {
    "model": "m",
    "a_field_from_next_year": 1,
    "instructions": "Be brief. Be kind.",
    "tools": [{"type": "function", "name": "read", "description": "Reads mail.", "parameters": SCHEMA}],
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": "Look."}, {"type": "input_image", "file_id": "f"}]},
        *(thought(1, encrypted_content="e"), call(1), call(2), output(1, "One. Two."), output(2, '{"body": "Three."}')),
        *(thought(2, encrypted_content="e"), SAID, call(3), output(3, [{"type": "input_text", "text": "It failed."}])),
        *(thought(3), call(4), call(5), output(4, "Four."), output(5, "Five.")),
    ],
}
BOUND = {"rs1": "fc1", "rs2": "m1", "rs3": "fc4"}
CASES = {
    "anthropic.messages": (MESSAGES, check_request),
    "openai.responses": (RESPONSES, lambda request: check_items(request["input"], BOUND)),
}


def context_of(name):
    wire = wire_format(name)
    return Context(wire, wire.for_resend(CASES[name][0]))


@pytest.mark.parametrize("name", CASES)
@given(data=st.data())
def test_any_edit_leaves_a_request_that_is_accepted(name, data):
    original, check = CASES[name]
    before, context = copy.deepcopy(original), context_of(name)
    leaves = [context.id_of(leaf) for leaf in context.leaves]
    some = data.draw(st.sets(st.sampled_from(leaves)))
    edits = [Remove(pieces=tuple(set(leaves) - some if data.draw(st.booleans()) else some))]
    for piece in data.draw(st.lists(st.sampled_from(leaves), max_size=3)):
        edits.append(Replace(piece=piece, text=data.draw(st.sampled_from(["", " \n", 'Say "no".']))))
    edited = context.edit([*edits, AddRule(text="A new rule.")])

    check(edited)
    assert "A new rule." in json.dumps(edited.get("system") or edited["instructions"])
    assert edited["a_field_from_next_year"] == 1 and original == before


@pytest.mark.parametrize("name", CASES)
def test_every_text_is_a_piece(name):
    texts = {leaf.text for leaf in context_of(name).leaves}
    assert {"Be kind.", "Reads mail.", "Which one.", "Look.", "Two.", "Three.", "It failed.", "Five."} <= texts


@pytest.mark.parametrize(
    ("name", "emptied", "gone"),
    [
        ("anthropic.messages", {"t1"}, {"t1"}),
        ("anthropic.messages", {"t3"}, set()),
        ("anthropic.messages", {"t4", "t5"}, {"t4", "t5"}),
        ("openai.responses", {"c1"}, set()),
        ("openai.responses", {"c1", "c2"}, {"c1", "c2", "rs1"}),
        ("openai.responses", {"c4"}, {"c4"}),
    ],
)
def test_a_call_of_which_nothing_is_left_goes_with_its_result_where_it_may(name, emptied, gone):
    context = context_of(name)
    roots = [root for root in context.roots if (pair := context.slot_of(root).exchange) and pair.call.id in emptied]
    left = json.dumps(context.edit([Remove(pieces=tuple(map(context.id_of, roots)))]))
    assert {one for one in emptied | gone if f'"{one}"' not in left} == gone
