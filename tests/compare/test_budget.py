"""What a comparison may spend when it is given no budget."""

import pytest

import runtape_sdk as runtape
from tests.compare.desk import NEW, clerk, logged, named


@pytest.mark.parametrize(("effect", "each"), [(0.8, 16), (0.5, 16), (0.25, 64)])
def test_the_default_budget_grows_as_the_effect_shrinks(tmp_path, effect, each):
    runs = logged(tmp_path / "runs.jsonl")
    dry = runtape.compare(runs, prompt=NEW, old_model=named(clerk), smallest_effect=effect, dry_run=True)
    assert dry.bill.most.samples == 200 + each * len(runs)
