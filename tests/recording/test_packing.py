import json

from hypothesis import given, settings
from hypothesis import strategies as st

from runtape_sdk.store.packing import Packer, unpack

ITEMS = st.sampled_from([1, 12, 1.0, True, "a", 'é"]', {"messages": [1]}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, []])
TURNS = st.lists(
    st.tuples(st.integers(0, 6), st.lists(ITEMS, max_size=3), st.sampled_from(["plain", "decoy", "spaced", "forget"])),
    max_size=8,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(TURNS)
def test_each_request_is_recovered_exactly_however_the_conversation_changes(turns):
    packer, stored, messages = Packer(lambda value: (value, False)), {}, []
    for kept, added, manner in turns:
        earlier, messages = messages, messages[:kept] + added
        request = ({"extra": {"messages": earlier}} if manner == "decoy" else {}) | {"messages": messages, "n": 1}
        body = json.dumps(request, ensure_ascii=False, separators=None if manner == "spaced" else (",", ":"))
        parsed = packer.parse(body.encode(), json.loads)
        if manner == "forget":
            packer.forget()
            stored.clear()
        packed = packer.pack(parsed)
        stored |= {int(number): item for number, item in packed.new_items.items()}
        assert json.dumps(unpack(packed.request, stored)) == json.dumps(request)


def test_only_the_new_part_of_a_growing_conversation_is_parsed():
    packer, parsed_sizes = Packer(lambda value: (value, False)), []

    def parse(body):
        parsed_sizes.append(len(body))
        return json.loads(body)

    for count in range(1, 20):
        request = {"messages": [f"{number:0100}" for number in range(count)]}
        packer.pack(packer.parse(json.dumps(request, separators=(",", ":")).encode(), parse))
    assert max(parsed_sizes) < 200
