import json
import subprocess
import sys

import pytest

from tests.support.paths import PROJECT


@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
def test_processes_that_share_a_store_and_are_killed_lose_nothing_that_finished():
    command = [sys.executable, PROJECT / "benchmarks/shared_store.py", "--kills", "8"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    figures = json.loads(done.stdout)
    assert figures["finished"] >= 4 and (figures["lost_runs"], figures["lost_samples"]) == (0, 0)
