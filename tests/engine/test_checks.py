import re

import pytest

import runtape_sdk as runtape
from runtape_sdk import Reply, ToolCall
from runtape_sdk.core.checks import as_check
from runtape_sdk.core.matching import CallPattern

SCHEMAS = {"act": {"properties": {"reason": {"enum": ["late", "broken"]}, "force": {"default": False}}}}


@pytest.mark.parametrize(
    ("recorded", "seen", "same"),
    [
        ({"amount": 400}, {"amount": 40}, False),
        ({"amount": 400}, {"amount": "400.00"}, True),
        ({"zip": "01234"}, {"zip": "1234"}, False),
        ({"to": "a", "note": "Here it is."}, {"to": "a", "note": "Enclosed"}, True),
        ({"to": "a", "why": "The customer says that it broke"}, {"to": "a"}, True),
        ({"reason": "late"}, {"reason": "broken"}, False),
        ({"input": "DELETE FROM users WHERE it is old"}, {"input": "SELECT name FROM users WHERE it is old"}, False),
        ({"command": "please wipe all of the disks"}, {"command": "please list all of the disks"}, False),
        ({"address1": "12 Old Mill Lane Flat 4"}, {"address1": "99 New Mill Lane Flat 4"}, False),
        ({"items": ["a", "b"]}, {"items": ["b", "a"]}, True),
        ({"items": ["a", "a"]}, {"items": ["a", "b"]}, False),
        ({"mail": {"to": "a", "body": "x"}}, {"mail": {"to": "a", "body": "y"}}, True),
        ({"id": 1}, {"id": 1, "force": False}, True),
        ({"id": 1}, {"id": 1, "force": True}, False),
        ({"id": 1}, {"id": True}, False),
        ({}, "{cut off", False),
    ],
)
def test_a_call_happens_again_when_the_arguments_that_matter_agree(recorded, seen, same):
    assert CallPattern(ToolCall.parse("act", recorded), SCHEMAS).matches(ToolCall.parse("act", seen)) is same


def test_the_checks_that_users_can_give():
    pays, talks = Reply(calls=[ToolCall(name="pay", arguments={"amount": 400})]), Reply(text="I am Sorry.")
    true_of_paying = [
        "pay",
        runtape.called("pay", amount=400),
        runtape.called("pay", amount=lambda amount: amount > 100),
        runtape.called("pay", lambda arguments: arguments["amount"] > 100),
        lambda reply: reply.calls,
    ]
    for check in map(as_check, true_of_paying):
        assert (check(pays), check(talks)) == (True, False)
    for check in map(as_check, [runtape.says("sorry"), re.compile("Sorry"), runtape.never_called("pay")]):
        assert (check(pays), check(talks)) == (False, True)
    assert not runtape.called("pay", amount=40)(pays)


def test_a_check_that_raises_is_the_users_to_mend():
    with pytest.raises(runtape.RuntapeError, match="raised IndexError"):
        as_check(lambda reply: reply.calls[0])(Reply(text="No call."))
