"""A change is tried on recorded runs. The models are stand-ins: rules, not language models."""

import asyncio
import itertools
import json
import random

import pytest

import runtape_sdk as runtape
from runtape_sdk.engine.engine import Engine
from runtape_sdk.executors.resend import Resending
from runtape_sdk.features.compare.batch import compare_runs
from runtape_sdk.interventions import AddRule, Fault, Remove
from runtape_sdk.testing import call_reply, text_reply
from tests.compare.desk import NEW, OLD, RULE, amount_in, clerk, logged, named, prompt_of


@pytest.fixture
def log(tmp_path):
    return tmp_path / "runs.jsonl"


def compared(runs, rule=clerk, check=None, **options):
    return runtape.compare(runs, check, old_model=named(rule), **{"prompt": NEW} | options)


def by_prompt(before, after):
    return lambda request: (before if RULE in prompt_of(request) else after)()


def test_a_dropped_sentence_changes_the_large_refunds_and_is_blamed(log):
    runs = logged(log)
    result = compared(runs)
    assert {change.run_id for change in result.changed} == {run.id for run in runs[5:]}
    assert [str(group) for group in result.groups] == ["3 runs: ask_approval became refund"]
    change = result.changed[0]
    assert (change.before.calls[0].name, change.after.calls[0].name) == ("ask_approval", "refund")
    assert change.evidence.control.hits == 0 and change.evidence.e_value >= 1 / change.evidence.level
    assert result.replay(change.span_id[:8]).step.span_id == change.span_id
    assert result.counts["same"] == 5 and 0 < result.missed < 0.15
    assert result.cost.after.input_tokens < result.cost.before.input_tokens

    assert result.blame(dry_run=True).bill.likely.samples and not result.blamed
    blame = result.blame()
    assert [(edit.kind, edit.text, edit.line) for edit in blame.edits] == [("removed", RULE, 3)]
    assert len(blame.causes[0].run_ids) == 3 and "Ask for approval" in repr(blame)
    assert runtape.load_result(blame.result_id).blamed == result.blamed == blame.data


def test_steady_decisions_cost_a_sample_or_two_and_a_harmless_edit_passes(log):
    result = compared(logged(log, amounts=range(90, 130)), prompt=OLD + " Smile.")
    assert result.verdict == "passed" and result.counts["same"] == 40
    assert sorted(decision.samples for decision in result.decisions)[20] <= 2
    assert result.blame().edits == []


def test_wavering_decisions_and_rare_recorded_replies_are_no_change(log):
    rng = random.Random(1)
    runs = logged(log, rule=lambda _: call_reply("never_again"))
    tools = ["refund"] * 3 + ["ask_approval"]
    # The level is so low that a chance alarm cannot fail this test. The benchmark measures the usual one.
    result = compared(runs, lambda _: call_reply(rng.choice(tools), key=str(rng.random())), alpha=0.0001, budget=2000)
    assert not result.changed and result.verdict == "passed"


def test_a_change_is_found_though_the_recorded_reply_was_neither_side(log):
    result = compared(logged(log, amounts=[300], rule=lambda _: text_reply("Hm.")))
    assert [change.kind for change in result.changed] == ["ask_approval became refund"]


def test_one_argument_that_moves_is_seen_beside_one_that_always_varies(log):
    keys = itertools.count()
    rule = by_prompt(*(lambda p=p: call_reply("file", priority=p, key=f"k{next(keys)}") for p in ("low", "high")))
    (change,) = compared(logged(log, amounts=[1], rule=rule), rule).changed
    assert (change.kind, change.counted) == ("file has another priority", 'calls file with priority="high"')


@pytest.mark.parametrize(
    ("before", "after", "kind", "effect"),
    [
        (text_reply("May I?"), call_reply("refund"), "a text answer became refund", "different"),
        (call_reply("refund"), text_reply(""), "refund became a reply that is empty", "broken"),
        (text_reply('{"tier": 1}'), text_reply('{"tier": 2}'), "the answer has another tier", "different"),
        (call_reply("run", cmd="rm -f x"), call_reply("run", cmd="rm --force x;"), None, None),
    ],
)
def test_what_counts_as_a_change(log, before, after, kind, effect):
    rule = by_prompt(lambda: before, lambda: after)
    changed = compared(logged(log, amounts=[1], rule=rule), rule).changed
    assert [(change.kind, change.effect) for change in changed] == ([(kind, effect)] if kind else [])


def test_text_answers_need_a_check_or_a_judge(log):
    rule = by_prompt(lambda: text_reply("I must ask first."), lambda: text_reply("You get a refund."))
    runs = logged(log, amounts=[1], rule=rule, tools=None)
    blind = compared(runs, rule)
    assert (blind.counts["not_compared"], blind.bill.samples, blind.verdict) == (1, 0, "inconclusive")
    assert [change.effect for change in compared(runs, rule, runtape.says("refund")).changed] == ["broken"]

    def judge(request):
        return "yes" if "must ask" in json.dumps(request) else "no"

    judged = compared(runs, rule, runtape.judged("It stalls.", model=judge))
    assert [change.effect for change in judged.changed] == ["mended"] and judged.verdict == "passed"
    assert [edit.text for edit in judged.blame().edits] == [RULE]


def test_a_check_about_a_tool_does_not_clear_a_text_answer(log):
    rule = by_prompt(lambda: text_reply("I must ask first."), lambda: text_reply("Go away."))
    result = compared(logged(log, amounts=[1], rule=rule), rule, "refund")
    assert (result.counts["not_compared"], result.verdict) == (1, "inconclusive")
    assert "1 decision could not be compared" in " ".join(repr(result).split())


def test_a_change_that_brings_some_bad_replies_is_not_let_by_as_different(log):
    tools = itertools.cycle(["escalate", "hold", "close", "refund"])
    rule = by_prompt(lambda: call_reply("ask_approval"), lambda: call_reply(next(tools)))
    result = compared(logged(log, amounts=[1], rule=rule), rule, "refund", concurrency=1)
    assert [change.sorted_by for change in result.changed] == [None] and result.verdict == "failed"


def test_the_gate_does_not_pass_on_the_few_decisions_that_could_be_settled(log):
    result = compared(logged(log, amounts=[1, 2, 3])).data

    def verdict_with(*verdicts):
        decisions = [each.model_copy(update={"verdict": v}) for each, v in zip(result.decisions, verdicts, strict=True)]
        return result.model_copy(update={"decisions": tuple(decisions)}).verdict

    assert verdict_with("same", "same", "cannot_replay") == "passed"
    assert verdict_with("same", "unsettled", "cannot_replay") == "inconclusive"


def test_a_check_of_an_offered_tool_lets_other_changes_by(log):
    rule = by_prompt(lambda: call_reply("ask_approval"), lambda: call_reply("hold"))
    result = compared(logged(log, amounts=[1], rule=rule), rule, "refund")
    assert result.verdict == "passed" and "(different, not found worse by the check)" in repr(result)


def test_a_mended_decision_says_that_its_new_reply_was_not_judged(log):
    result = compared(logged(log, amounts=[300]), check="ask_approval")
    assert result.groups[0].effect == "mended"
    assert all("only that the bad reply is rarer" in shown for shown in (repr(result), result._repr_html_()))


def test_which_changes_fail_the_gate(log):
    runs = logged(log, amounts=[300])
    assert compared(runs).verdict == "failed"
    assert compared(runs, fail_on="broken").verdict == "passed"
    unrelated = compared(runs, check="delete_account")
    assert unrelated.verdict == "failed" and "no compared request offers" in unrelated.warnings[0]
    assert "(different, may be better or worse)" in repr(unrelated)
    let_by = compared(runs, check="delete_account", fail_on="broken")
    assert let_by.verdict == "passed" and " ".join(repr(let_by).split()).endswith("warning before you trust this.")
    with pytest.raises(runtape.BadOption, match="Did you mean 'refund'"):
        compared(runs, check="refnud")
    assert compared(runs, check="ask_approval", fail_on="any").verdict == "failed"


def test_two_edits_that_act_only_together_are_both_blamed(log):
    def rule(request):
        is_lax = RULE not in prompt_of(request) and "competitor" in prompt_of(request)
        return call_reply("refund" if is_lax else "ask_approval")

    (cause,) = compared(logged(log, amounts=[1, 2], rule=rule), rule).blame().causes
    assert (cause.kind, [edit.kind for edit in cause.edits], len(cause.run_ids)) == ("joint", ["removed", "added"], 2)


def test_another_model_is_blamed_and_not_the_edits_that_came_with_it(log):
    def upgrade(request):
        return call_reply("refund", amount=amount_in(request))

    runs = logged(log, amounts=[20, 300])
    alone = compared(runs, prompt=None, model=upgrade)
    assert len(alone.changed) == 1 and alone.blame().bill.samples == 0
    for result in (alone, compared(runs, prompt=OLD + " Smile.", model=upgrade)):
        assert [(edit.where, edit.was, edit.text) for edit in result.blame().edits] == [
            ("model", "stand-in", "upgrade")
        ]


def test_interventions_find_a_piece_in_other_runs_by_its_text(log):
    runs = logged(log, prompts=[OLD, f"Hello. {OLD}", "Sell hats."], amounts=[300, 400, 500])
    piece = next(piece for piece in runtape.replay(runs[0]).pieces if RULE in piece.text)
    result = compared(runs, prompt=None, interventions=[Remove(pieces=(piece.id,))])
    assert [decision.verdict for decision in result.decisions] == ["changed", "changed", "unaffected"]


def test_a_budget_holds_and_a_second_go_pays_only_for_the_rest(log):
    runs, model = logged(log), named(clerk)
    model.cache_key = "desk"
    dry = runtape.compare(runs, prompt=NEW, old_model=model, dry_run=True, budget=100)
    assert (dry.bill.likely.samples, dry.bill.most.samples, dry.result_id) == (48, 100, None) and RULE in repr(dry)
    short = runtape.compare(runs, prompt=NEW, old_model=model, budget=6)
    assert (short.stopped, short.verdict, short.bill.samples) == ("budget", "inconclusive", 6) and short.missed > 0.5
    whole = asyncio.run(runtape.compare_async(runs, prompt=NEW, old_model=model))
    assert whole.bill.reused == 6 and len(whole.changed) == 3
    again = runtape.compare(runs, prompt=NEW, old_model=model)
    assert again.bill.samples == 0 and again.groups == whole.groups


def test_another_operation_compares_within_its_own_limit(log):
    def edit(wire, request):
        return wire.with_rule(request, RULE)

    runs, resending = logged(log, prompts=[NEW]), Resending(named(clerk))
    with Engine(runtape.Budget(samples=200)) as engine:
        short = compare_runs(engine.child("short", 10), runs, edit, resending)
        assert short.stopped == "budget" and 0 < engine.bill.samples <= 10 and not engine.stopped
        assert len(compare_runs(engine.child("whole", 150), runs, edit, resending).changed) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say what to try"),
        ({"prompt": " "}, "not empty"),
        ({"old_prompt": OLD, "model": "other"}, "needs prompt="),
        ({"prompt": NEW, "agent": print}, "not both"),
        ({"agent": "desk"}, "must be a function"),
        ({"interventions": [Fault("error")]}, "suite"),
        ({"interventions": [Remove(pieces=("nowhere@0:1",))]}, "has the pieces"),
        ({"interventions": [AddRule(text="Hi.")], "fail_on": "all"}, "fail_on"),
        ({"prompt": NEW, "smallest_effect": 0.01}, "smallest_effect"),
        ({"prompt": NEW, "at": "tool:nothing"}, "the last call of nothing"),
    ],
)
def test_bad_options_are_refused_before_anything_is_paid(log, options, message):
    with pytest.raises(runtape.BadOption, match=message):
        runtape.compare(logged(log, amounts=[1]), old_model=pytest.fail, **options)
