import json

import pytest

import runtape_sdk as runtape
from tests.support import stories
from tests.support.chat_server import ChatServer


def places(mentions):
    return [mention.where for mention in mentions]


def test_a_value_is_followed_from_a_result_into_a_call(kept):
    (trail,) = runtape.grep("77", kept.bad)
    assert (trail.entered.where, trail.entered.span_id) == ("result of read_notes > body", kept.bad.steps[2].span_id)
    assert [(each.where, each.span_id) for each in trail.used] == [("call of move > depot", kept.bad.steps[4].span_id)]
    assert trail.repeated == ()


def test_the_whole_store_is_searched_and_a_run_that_did_not_use_it_says_so(kept, cli):
    found = json.loads(cli("grep", "77", "--json")[1])
    assert [bool(trail["used"]) for trail in found["trails"]] == [False, True, True, True]
    assert "no later call" in cli("grep", "77", "--run", kept.good.id[:8])[1]
    assert cli("grep", "zeppelin") == (0, '"zeppelin" is in none of 7 runs.\n', "")


@pytest.mark.parametrize(
    ("text", "options", "match"),
    [
        ("34.50", {}, "34.5"),
        ("34", {}, None),
        ('to "depot"', {}, 'to "depot"'),
        ("yard. It was", {}, "yard.\nIt was"),
        ("VAN 2", {}, None),
        ("VAN 2", {"ignore_case": True}, "Van 2"),
        (r"PCL-\d+", {"regex": True}, "PCL-58213"),
        ('"weight":34.5', {}, '"weight":34.5'),
    ],
)
def test_what_counts_as_the_same_text(kept, text, options, match):
    trails = [trail for trail in runtape.grep(text, **options) if trail.run_name.startswith("depot")]
    assert [trail.entered.match for trail in trails] == ([match] * 4 if match else [])


@pytest.mark.parametrize(
    ("text", "match"), [("1249.5", "1,249.50"), ("1,249.5", "1,249.50"), ("1,002", "1002"), ("1249", None)]
)
def test_a_number_is_found_with_or_without_separators(turns, text, match):
    assert {trail.entered.match for trail in runtape.grep(text)} == ({match} if match else set())


def test_a_list_of_numbers_is_not_read_as_one():
    runtape.trace(lambda: [1, 234])()
    assert not runtape.grep("1234") and runtape.grep("234")


def test_a_suites_run_is_searched_and_its_ids_lead_to_it(kept, cli):
    trail = next(trail for trail in runtape.grep("PCL-58213") if not trail.run_name.startswith("depot"))
    assert runtape.load(trail.run_id[:12]).id == trail.run_id
    assert [cli("show", given)[0] for given in (trail.run_id[:12], trail.entered.span_id)] == [0, 0]


def test_text_from_the_prompt_enters_with_the_first_model_call(kept):
    (trail,) = runtape.grep("PCL-58213", kept.bad.id)
    assert (trail.entered.place, trail.entered.where) == ("context", "user")
    assert places(trail.used) == ["call of read_notes > parcel"]


def test_a_tool_that_is_not_decorated_is_seen_in_the_requests_and_replies():
    with ChatServer() as server:
        run = stories.record(server).run
    (trail,) = runtape.grep(stories.REFERENCE, run)
    assert trail.entered.where == 'result of read(id="parcel") > reference'
    assert places(trail.used) == ["call of reroute > reference"]


def test_a_tools_result_comes_after_the_steps_within_it():
    inner = runtape.tool("inner")(lambda: "token-9")
    outer = runtape.tool("outer")(lambda: inner())
    runtape.trace(lambda: outer())()
    (trail,) = runtape.grep("token-9")
    assert places([trail.entered, *trail.repeated]) == ["result of inner", "result of outer"]
    assert [each.place for each in trail.used] == ["output"]


@pytest.mark.parametrize("arguments", [[" "], ["(", "--regex"], ["x", "--run", "nope"], ["x", "--from", "no/file"]])
def test_bad_input_is_named(kept, cli, arguments):
    code, printed, errors = cli("grep", *arguments)
    assert (code, printed) == (2, "") and errors.startswith("runtape-sdk: ")


@pytest.mark.parametrize(
    ("text", "is_found"),
    [("req-a33ad0c53a77c27f93e4", False), ("77ad0c53a3c27f93", False), ("3ad0c53a3c27fa77", False), ("bay A77", True)],
)
def test_a_number_is_not_found_inside_a_random_id(text, is_found):
    with runtape.trace("depot") as run:
        runtape.tool(lambda: text, name="look")()
    assert bool(list(runtape.grep("77", run.load()))) == is_found
