import json
import subprocess
import sys

import pytest

from tests.support.paths import PROJECT


@pytest.mark.skipif(sys.platform == "win32", reason="It forks.")
def test_processes_that_share_a_store_and_are_killed_lose_nothing_that_finished():
    command = [sys.executable, PROJECT / "benchmarks/shared_store.py", "--kills", "8"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    # A kill may tear the line that was being written, which is reported. No whole file or cache may be unusable.
    assert done.returncode == 0 and "Skipped" not in done.stderr and "cache" not in done.stderr, done.stderr
    figures = json.loads(done.stdout)
    assert figures["finished"] >= 4 and (figures["lost_runs"], figures["lost_samples"]) == (0, 0)
