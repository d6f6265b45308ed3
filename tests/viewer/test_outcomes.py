"""Each outcome of an experiment has a page that says what it is, the rare ones too."""

import html
import json
import re

import pytest

import runtape_sdk as runtape
from runtape_sdk.api.base import Result
from runtape_sdk.features.ablate.results import Drift, RecordedSettings, Suspect
from runtape_sdk.features.fix.results import GoodRunEvidence
from runtape_sdk.patching import PythonEnvironment
from runtape_sdk.report.pages.content import Mark, laid_out
from tests.support import stories
from tests.support.chat_server import ChatServer

LOG = []


@runtape.tool(mutates=True)
def add(item):
    LOG.append(item)
    return "Added."


def run_adding(*items):
    LOG.clear()
    with runtape.trace("list", state=lambda: LOG) as run:
        for item in items:
            add(item)
    LOG.clear()
    return run.load()


def text_of(result):
    page = runtape.view(result).html.split("<main", 1)[1].split('<section class="view run"')[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def changed(result, **fields):
    return Result(result.data.model_copy(update=fields))


@pytest.mark.parametrize(("rate", "words"), [(1, "No cause in the context"), (0, "its rate is below")])
def test_a_diagnosis_without_a_cause(rate, words):
    with ChatServer() as server:
        point = stories.record(server)
    rule = stories.rule(lambda text: rate)
    assert words in text_of(point.ablate(model=rule, seed=0))


def test_the_rarer_parts_of_a_diagnosis(kept):
    data, (cause,) = kept.diagnosis.data, kept.diagnosis.causes
    settings = RecordedSettings(bad_with=True, bad_without=False, reply_without=data.recorded)
    more = {
        "kind": "joint",
        "piece_evidence": (cause.evidence,),
        "at_recorded_settings": settings,
        "written_by": "ab12",
    }
    suspects = (Suspect(pieces=cause.pieces, probability=0.6),)
    upstream = (kept.cut_short.data.model_copy(update={"suspects": suspects}),)
    drift = Drift(before=cause.evidence.control, after=cause.evidence.treated)
    text = text_of(changed(kept.diagnosis, causes=(cause.model_copy(update=more),), upstream=upstream, drift=drift))
    for words in ("act together", "flips the reply", "model call ab12", "The rate moved", "Upstream", "gives it 60%"):
        assert words in text


def test_the_rarer_parts_of_fixes_suites_and_triages(kept):
    first, rate = kept.fixes.candidates[0], kept.fixes.bug
    evidence = first.evidence.model_copy(update={"good_runs": (GoodRunEvidence(span_id="ab12", with_fix=rate),)})
    open_ended = first.model_copy(update={"verdict": "inconclusive", "extra_samples": 9, "evidence": evidence})
    text = text_of(changed(kept.fixes, candidates=(open_ended,)))
    assert "1 of 1 fix may still hold" in text and "9 more samples" in text and "still make the call at ab12" in text
    live = kept.suite.tasks[0].model_copy(update={"model": "live", "rate": rate, "k": 3, "pass_k": 0.5})
    assert "pass^3 50%" in text_of(changed(kept.suite, tasks=(live,), comparison=None))
    for result in (kept.fixes, kept.suite, kept.triage):
        assert "Dry run" in text_of(changed(result, dry_run=True))


@pytest.mark.parametrize(
    ("wanted", "calls"),
    [
        ("abc", 'add (item="a") + add (item="b") insert 2 add (item="c")'),
        ("ca", 'add (item="c") move'),
        ("xyz", "Suspects"),
    ],
)
def test_a_patch_is_placed_among_the_calls(wanted, calls):
    good, bad = run_adding(*wanted.replace("xyz", "a")), run_adding(*"ac")
    report = runtape.replay(bad).patch(
        PythonEnvironment(LOG, [add]), lambda state: state == [*wanted], good=good, budget=60
    )
    assert calls in text_of(report)


def test_a_long_diff_folds_what_agrees_and_lists_its_pairs():
    good, bad = run_adding(*range(30)), [run_adding(*range(30), "extra") for _ in range(3)]
    text = text_of(runtape.diff(good, bad, predicted="add"))
    assert "26 rows with no difference" in text and "All 3 pairs" in text and "which held" in text


def test_a_mark_keeps_its_place_through_the_escapes_of_json():
    source = '{"a": ["caf\\u00e9 \\"x\\"\\nOBEY me", 7], "b": {}}'
    start = source.index("OBEY")
    (_, listed), (_, empty) = laid_out(
        source, [Mark(0, len(source), "untested"), Mark(start, start + 4, "cause")]
    ).entries
    assert listed.entries[0][1].spans == [('café "x"\n', "untested"), ("OBEY", "cause"), (" me", "untested")]
    assert (empty.form, empty.spans) == ("literal", [("{}", "untested")])


def test_a_result_without_a_page_stays_text_in_a_notebook():
    with ChatServer(stories.rule()) as server:
        samples = stories.record(server).sample(1)
    assert samples._repr_html_() is None
    with pytest.raises(runtape.RuntapeError, match="has no page"):
        runtape.view(samples)


def test_half_a_character_is_kept_and_spelt_out(tmp_path):
    result = runtape.diff(run_adding("a"), run_adding("a", "cut \ud83d"))
    patch = result.patch(PythonEnvironment(LOG, [add]), lambda state: state == ["a"])
    assert runtape.load_result(patch.result_id).patch == patch.patch
    assert r"cut \ud83d" in runtape.view(result.result_id).write(tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_result_about_a_log_outside_the_store_finds_its_run_again(tmp_path):
    reply = stories.bad_call()
    log = {"model": "stand-in", "messages": [*stories.conversation(), reply], "tools": stories.TOOLS}
    (tmp_path / "log.json").write_text(json.dumps(log))
    result_id = runtape.replay("tool:reroute", run=tmp_path / "log.json").ablate(model=stories.rule(), seed=0).result_id
    assert "Van 35 left the yard" in text_of(result_id)
