import pytest

import runtape_sdk as runtape

KEY = "sk-" + "a1B2" * 12


@pytest.mark.parametrize(
    ("value", "hidden"), [("0", False), ("False", False), ("no", False), ("1", True), ("", True), ("maybe", True)]
)
def test_a_switch_takes_the_usual_words_and_otherwise_keeps_its_default(monkeypatch, value, hidden):
    monkeypatch.setenv("RUNTAPE_REDACT", value)
    runtape.trace(lambda: f"The key is {KEY}.")()
    assert (KEY not in runtape.load().steps[0].result) == hidden
