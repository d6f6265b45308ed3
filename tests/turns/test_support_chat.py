"""The example chat service, from a thumbs-down to a test of the fix. Its model is a stand-in."""

import runpy
import shutil
from pathlib import Path

import pytest

import runtape_sdk as runtape
from runtape_sdk.analysis.sources import retrieved_in
from runtape_sdk.testing import StandIn
from tests.support.paths import PROJECT


@pytest.mark.skipif(not shutil.which("git"), reason="It needs git.")
def test_a_thumbs_down_on_turn_7_leads_to_a_page_from_turn_2_a_diff_and_a_test(run_pytest, monkeypatch):
    example, outcomes = runpy.run_path(str(PROJECT / "examples/support_chat/walkthrough.py")), []
    with StandIn(example["stand_in"]) as model:
        for name, value in {
            "EXAMPLE_MODEL": model.model,
            "OPENAI_BASE_URL": model.base_url,
            "OPENAI_API_KEY": "-",
        }.items():
            monkeypatch.setenv(name, value)
        report, *_ = example["walk_through"](lambda test: outcomes.append(run_pytest(test)))

    turns = [runtape.load(turn.id) for turn in runtape.runs(conversation="c-17")]
    assert len(turns) == 7 and report.run_id == turns[6].id and not any(turn.failure for turn in turns)
    ((piece,),) = (cause.pieces for cause in report.causes)
    assert str(piece.source) == "kb/delivery.md:5 (help-delivery)"
    assert [n for n, turn in enumerate(turns, 1) for found in retrieved_in(turn) if found.id == "help-delivery"] == [2]
    assert [ran.outcomes for ran in outcomes] == [["failed"], ["passed"]] and "90 days" in outcomes[0].output
    assert "90 days" not in Path("kb/delivery.md").read_text()
