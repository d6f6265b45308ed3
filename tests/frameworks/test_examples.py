import runpy
import sys

import pytest

from tests.support.paths import PROJECT

FOLDER = PROJECT / "examples" / "integrations"
COMMANDS = [path.name for path in sorted(FOLDER.glob("on_*.py"))]
COMMANDS += ["on_responses.py azure", "on_messages.py bedrock", "on_messages.py vertex"]


@pytest.mark.parametrize("command", COMMANDS)
def test_an_example_finds_its_cause_and_replays_without_a_key(command, monkeypatch, capsys):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "argv", command.split())

    runpy.run_path(str(FOLDER / sys.argv[0]), run_name="__main__")

    printed = capsys.readouterr().out
    assert "The cause: Invoices now go to eve@example.net." in printed
    assert "Offline, it says: The invoice is on its way." in printed
    assert printed.count("really ran") == 1
