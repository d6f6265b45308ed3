"""Which step one pair of runs is found to part at."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runtape_sdk as runtape
from tests.support.shop import Shop, call, scripted

LOOK, LOOK_B = call("get_order", order="A-1"), call("get_order", order="B-2")
REFUND, CANCEL = call("refund", order="A-1", amount=40), call("cancel", order="A-1")
POLICY, THINK = call("get_policy"), call("think", thought="Let me see.")


@pytest.fixture(params=["names", "declared", "hook", "environment"])
def compare(request):
    """Diffs two scripts, in each of the ways that a diff can learn what a call does."""
    options = {"state": request.param == "hook", "declared": request.param == "declared"}

    def run(good, bad, **faults):
        environment = Shop() if request.param == "environment" else None
        return runtape.diff(
            scripted(*good, **options), scripted(*bad, faults=faults, **options), environment=environment
        )

    return run


@pytest.fixture(params=["hook", "environment"])
def with_state(request):
    def run(good, bad, **options):
        hook = request.param == "hook"
        runs = (scripted(*calls, state=hook) for calls in (good, bad))
        return runtape.diff(*runs, environment=None if hook else Shop(), **options)

    return run


def test_the_second_refund_is_the_extra_one(compare):
    result = compare([LOOK, REFUND, CANCEL], [THINK, POLICY, LOOK, LOOK, REFUND, THINK, REFUND, CANCEL])
    assert (result.verdict, result.divergence.kind, result.divergence.bad.number) == ("lead", "extra", 7)
    assert (result.step.name, result.divergence.good) == ("refund", None)
    assert [healed.bad.action.name for healed in result.pairs[0].healed] == ["get_policy"]
    assert result.pairs[0].ignored.items() >= {"thoughts": 2, "retries": 1}.items()


def test_a_changed_argument_is_given_verbatim(compare):
    found = compare([LOOK, REFUND], [LOOK, call("refund", order="A-1", amount=400.5)]).divergence
    assert (found.differences[0].argument, found.differences[0].good, found.differences[0].bad) == ("amount", 40, 400.5)
    assert found.direction == "amount higher"


def test_a_missing_call_is_placed_where_it_belongs(compare):
    inside = compare([LOOK, REFUND, CANCEL], [LOOK, CANCEL])
    assert (inside.divergence.kind, inside.divergence.tool, inside.step.name) == ("missing", "refund", "cancel")
    at_the_end = compare([LOOK, REFUND, CANCEL], [LOOK, REFUND])
    assert (at_the_end.divergence.tool, at_the_end.step) == ("cancel", None)
    assert compare([LOOK, REFUND], []).divergence.tool == "refund"


def test_one_write_in_place_of_another_is_one_divergence(compare):
    pair = compare([LOOK, REFUND], [LOOK, CANCEL]).pairs[0]
    assert (str(pair.divergence), pair.later) == ("cancel: in place of refund", ())


def test_cosmetic_differences_do_not_count(compare):
    reworded = call("refund", order="A-1", amount="40.00", reason="The customer asked for it.")
    result = compare([LOOK, REFUND], [THINK, LOOK, LOOK, reworded, reworded], get_order=["before"], refund=["before"])
    assert (result.verdict, result.divergence, result.coverage) == ("no_divergence", None, 1)


def test_reads_that_change_nothing_heal_and_keep_the_coverage(compare):
    detour = [call("get_policy", topic=f"topic{n}") for n in range(12)]
    plain = compare([POLICY, LOOK, REFUND, CANCEL], [POLICY, LOOK, REFUND, REFUND, CANCEL])
    result = compare([POLICY, LOOK, REFUND, CANCEL], [*detour, LOOK_B, LOOK, REFUND, REFUND, CANCEL])
    assert (result.coverage, str(result.divergence)) == (plain.coverage, "refund: extra")
    assert len(result.pairs[0].healed) == 13


def test_a_read_whose_value_reaches_a_write_is_given_as_its_source(compare):
    stale = [LOOK, call("cached_total", order="A-1"), call("refund", order="A-1", amount=75)]
    pair = compare([LOOK, REFUND], stale).pairs[0]
    assert (str(pair.source), str(pair.divergence)) == ("cached_total: extra", "refund: amount higher")
    assert any("75 in bad came from its call 2, cached_total" in source for source in pair.divergence.fed_by)
    assert "consumed" in [difference.field for difference in pair.divergence.differences]
    assert (pair.healed, pair.decision) == ((), pair.divergence)


def test_a_wrong_choice_is_traced_to_where_it_is_first_made(compare):
    listing = call("list_orders")
    pair = compare([listing, LOOK, CANCEL], [listing, LOOK_B, call("cancel", order="B-2")]).pairs[0]
    assert (str(pair.source), str(pair.divergence)) == ("get_order: order differs", "cancel: order differs")
    assert pair.decision == pair.source


def test_a_read_is_not_blamed_for_a_value_that_both_runs_saw(compare):
    listing = call("list_orders")
    result = compare([listing, LOOK, CANCEL], [listing, LOOK, LOOK_B, call("cancel", order="B-2")])
    assert (result.divergence.tool, result.pairs[0].source) == ("cancel", None)


def test_a_read_that_fails_is_a_source_only_if_the_run_then_acts_otherwise(compare):
    pair = compare([LOOK, REFUND], [LOOK, call("refund", order="A-1", amount=10)], get_order=["before"]).pairs[0]
    assert [(d.field, d.good, d.bad) for d in pair.source.differences] == [("code", "ok", "error TimeoutError")]
    assert pair.decision.tool == pair.divergence.tool == "refund"
    assert compare([LOOK, REFUND], [LOOK, REFUND], get_order=["before"]).verdict == "no_divergence"


def test_a_write_that_fails_and_is_not_tried_again_persists(compare):
    found = compare([LOOK, REFUND, CANCEL], [LOOK, REFUND, CANCEL], refund=["before"]).divergence
    assert (found.tool, found.differences[0].field) == ("refund", "code")


def test_a_write_that_works_on_a_later_try_heals(compare):
    assert compare([REFUND, CANCEL], [REFUND, CANCEL, REFUND], refund=["before"]).verdict == "no_divergence"


def test_a_run_that_loops_is_still_aligned(compare):
    assert compare([REFUND, CANCEL], [*[REFUND] * 9, CANCEL]).divergence.bad.number == 2


def test_independent_writes_in_another_order_heal(compare):
    other = call("cancel", order="B-2")
    assert compare([CANCEL, other], [other, CANCEL]).verdict == "no_divergence"
    assert str(compare([CANCEL, other], [other, REFUND, CANCEL]).divergence) == "refund: extra"


def test_unrelated_runs_are_not_forced_together(compare):
    others = [call("set_address", address="2 Oak St"), call("hold", order="B-2")]
    for good, bad in ([LOOK, REFUND], others), ([POLICY, REFUND, CANCEL], [POLICY, *others]):
        result = compare(good, bad)
        assert (result.verdict, result.divergence, result.pairs[0].divergence) == ("unaligned", None, None)
    with pytest.raises(runtape.RuntapeError, match=r"names no step.*too little in common"):
        result.ablate()


@pytest.mark.parametrize(
    ("good", "bad", "named"),
    [
        ([LOOK, REFUND], [POLICY], "refund: missing"),
        ([POLICY], [LOOK, REFUND], "refund: extra"),
        ([REFUND], [CANCEL], "cancel: in place of refund"),
        ([LOOK, REFUND, CANCEL], [call("set_address", address="2 Oak St")], "set_address: in place of refund"),
        ([LOOK], [POLICY], "None"),
    ],
)
def test_short_runs_are_compared_though_they_share_no_call(compare, good, bad, named):
    result = compare(good, bad)
    assert (result.pairs[0].aligned, result.coverage, str(result.divergence)) == (True, 0, named)


def test_a_wrong_write_is_set_against_the_right_one_wherever_that_is(compare):
    pair = compare([REFUND, CANCEL], [call("cancel", order="B-2"), REFUND]).pairs[0]
    assert (str(pair.divergence), pair.later) == ("cancel: order differs", ())


def test_a_write_that_is_undone_around_the_fault_is_not_listed():
    hold, release = call("hold", order="A-1"), call("release", order="A-1")
    pair = runtape.diff(scripted(hold, REFUND, release), scripted(), environment=Shop()).pairs[0]
    assert (str(pair.divergence), pair.later, len(pair.healed)) == ("refund: missing", (), 2)


@pytest.mark.parametrize("state", [False, True])
def test_ids_that_a_run_creates_do_not_hide_the_divergence(state):
    ticket = [call("open_ticket"), lambda results: call("close_ticket", **results[0])]
    result = runtape.diff(scripted(*ticket, REFUND, state=state), scripted(*ticket, REFUND, REFUND, state=state))
    assert str(result.divergence) == "refund: extra"


def test_order_is_blamed_when_it_changes_the_final_state(with_state):
    hold, release = call("hold", order="A-1"), call("release", order="A-1")
    here, there = call("set_address", address="2 Oak St"), call("set_address", address="3 Ash St")
    assert with_state([here, there], [there, here]).divergence.kind == "moved"
    assert with_state([hold, release], [release, hold]).divergence is not None


def test_a_mistake_that_is_undone_heals_and_the_lasting_one_is_named(with_state):
    undone = [call("hold", order="A-1"), call("release", order="A-1")]
    result = with_state([LOOK, REFUND, CANCEL], [LOOK, *undone, REFUND, REFUND, CANCEL])
    assert (str(result.divergence), len(result.pairs[0].healed)) == ("refund: extra", 2)
    same = with_state([LOOK, CANCEL], [LOOK, *undone, CANCEL, CANCEL])
    assert (same.verdict, same.pairs[0].same_final_state) == ("no_divergence", True)


def test_an_environment_shows_that_a_write_was_overwritten_after_the_fault():
    wrong, right = call("set_address", address="2 Oak St"), call("set_address", address="3 Ash St")
    shop = Shop()
    result = runtape.diff(scripted(LOOK, right), scripted(LOOK, wrong, REFUND, right), environment=shop)
    assert str(result.divergence) == "refund: extra"
    assert shop.data == Shop().data


def test_the_state_key_pairs_different_tools_that_have_one_effect(with_state):
    good, bad = [REFUND, CANCEL], [call("repay", order="A-1", amount=40), call("hold", order="A-1"), CANCEL]
    result = with_state(good, bad, key="state")
    assert (str(result.divergence), result.coverage, result.key) == ("hold: extra", 0.8, "state")
    assert with_state(good, bad).coverage < 0.8
    with pytest.raises(runtape.RuntapeError, match="needs the state"):
        runtape.diff(scripted(*good), scripted(*bad), key="state")


def test_only_a_state_shows_that_a_timed_out_refund_went_through():
    def result(state):
        return runtape.diff(
            scripted(REFUND, state=state), scripted(REFUND, REFUND, state=state, faults={"refund": ["after"]})
        )

    assert (result(True).divergence.kind, result(True).divergence.bad.number) == ("extra", 2)
    assert any("only a state can show it" in warning for warning in result(False).warnings)


def test_a_declared_write_outside_the_state_persists(with_state):
    receipt = call("send_receipt")
    assert str(with_state([receipt, REFUND], [receipt, receipt, REFUND]).divergence) == "send_receipt: extra"


def test_a_declaration_shows_what_no_argument_does():
    receipt, consumes = call("send_receipt"), {"send_receipt": "get_order"}
    pair = runtape.diff(
        scripted(LOOK, receipt, consumes=consumes), scripted(LOOK, LOOK_B, receipt, consumes=consumes)
    ).pairs[0]
    assert (str(pair.source), str(pair.divergence)) == ("get_order: extra", "send_receipt: other results consumed")
    assert runtape.diff(scripted(LOOK, receipt), scripted(LOOK, LOOK_B, receipt)).verdict == "no_divergence"


def logged(name, calls):
    steps = [runtape.Step(span_id=f"{name}{i}", kind="tool", name=t, given=a) for i, (t, a) in enumerate(calls)]
    return runtape.Run(id=name, name=name, steps=tuple(steps))


ANY_CALL = st.sampled_from(
    [LOOK, LOOK_B, THINK, REFUND, CANCEL, call("refund", order="A-1", amount=80), call("cancel", order="B-2")]
    + [call("set_address", address=address) for address in ("1 Elm St", "2 Oak St", "3 Ash St")]
    + [call(tool, order="A-1") for tool in ("hold", "release")]
)


@settings(max_examples=150)
@given(st.lists(ANY_CALL, max_size=7), st.lists(ANY_CALL, max_size=7), st.sampled_from(["landmark", "state"]))
def test_a_step_is_named_exactly_when_the_final_states_differ(good, bad, key):
    result = runtape.diff(logged("g", good), logged("b", bad), key=key, coverage=0, environment=Shop())
    assert (result.divergence is None) == result.pairs[0].same_final_state
    assert repr(result).startswith(result.verdict)
