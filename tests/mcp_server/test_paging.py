from hypothesis import given, settings
from hypothesis import strategies as st

import runtape_sdk as runtape
from runtape_sdk.core.data import compact
from runtape_sdk.mcp_server.responses import PAGE_CHARACTERS, page


@runtape.tool
def read(number):
    return "".join(f"Line {line} of the page. " for line in range(3000)) if number == 7 else "Nothing."


def read_on(agent, part, **call):
    pages, offset = [], 0
    while offset is not None:
        answer = agent("show", **call, part=part, offset=offset)
        assert len(compact(answer)) < PAGE_CHARACTERS + 1000
        pages.append(answer["result"])
        offset = next((cut["offset"] for cut in answer.get("more", ()) if cut["part"] == part), None)
    return pages


def test_a_long_run_and_a_long_text_are_read_page_by_page(agent):
    with runtape.trace("reader") as run:
        texts = [read(number) for number in range(150)]
    steps = [step for each in read_on(agent, "/steps", reference=run.id) for step in each]
    assert [step["span_id"] for step in steps] == [step.span_id for step in run.load().steps]
    pages = read_on(agent, "/result", reference=steps[8]["span_id"])
    assert len(pages) > 1
    assert "".join(pages) == texts[7]
    assert "At 'stpes' it holds: id, name" in agent.refused("show", part="/stpes")
    assert "past the end" in agent.refused("show", part="/steps", offset=151)


def test_the_latest_run_comes_first_and_hidden_characters_are_shown(agent):
    with runtape.trace("first"):
        pass
    with runtape.trace("second"):
        runtape.tool("fetch")(lambda: '"}\n\x1b[2J\U000e0041\ud800')()
    assert [run["name"] for run in agent("ls")["result"]] == ["second", "first"]
    assert agent("show", reference="tool:fetch")["result"]["result"].startswith('"}\n\\x1b[2J\\U000e0041')


def test_a_run_is_labelled_and_then_selected(agent):
    for name in ("bad", "other"):
        with runtape.trace(name, conversation="c-1"):
            pass
    assert agent("label", run=runtape.runs()[0].id, passed=False, note="wrong order")["result"]["passed"] is False
    (run,) = agent("ls", conversation="c-1", passed=False)["result"]
    assert (run["name"], run["labels"][0]["note"]) == ("bad", "wrong order")


LEAVES = st.one_of(st.integers(), st.builds(str.__mul__, st.sampled_from("a\n"), st.sampled_from([1, 900, 30_000])))
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds(list.__mul__, st.lists(inner, max_size=2), st.sampled_from([1, 11]))
        | st.dictionaries(st.sampled_from(["a", "b/c", "~", ""]), inner)
    ),
    max_leaves=4,
)


def joined(whole, part="", offset=0):
    """What a client gets by following every cut."""
    shown, cuts = page(whole, part, offset)
    assert len(compact(shown)) <= PAGE_CHARACTERS
    cut_inside = {cut.part[len(part) :].split("/")[1] for cut in cuts if cut.part != part}
    for step in cut_inside:
        key = int(step) - offset if isinstance(shown, list) else step.replace("~1", "/").replace("~0", "~")
        shown[key] = joined(whole, f"{part}/{step}")
    for rest in (joined(whole, part, cut.offset) for cut in cuts if cut.part == part):
        shown = shown | rest if isinstance(shown, dict) else shown + rest
    return shown


@settings(max_examples=30)
@given(VALUES)
def test_paging_loses_nothing(value):
    assert joined(value) == value
