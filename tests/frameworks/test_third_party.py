"""An integration from another package, written with public names alone and found through its entry point."""

import subprocess
import sys
from pathlib import Path

FILES = {
    "runtape_acme-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: runtape-acme\nVersion: 1\n",
    "runtape_acme-1.dist-info/entry_points.txt": "[runtape_sdk.integrations]\nacme = runtape_acme:INTEGRATION\n",
    "acme.py": """
RAN = []

def run(name, arguments):
    RAN.append(name)
    return arguments["a"] + 1

def run_remotely():
    RAN.append("remote")
""",
    "runtape_acme.py": """
from runtape_sdk import CannotReplay
from runtape_sdk.integrations import Integration, Seam, call_tool, halt_replay

def run(wrapped, _, args, kwargs):
    return call_tool(args[0], args[1], lambda: wrapped(*args, **kwargs))

def run_remotely(wrapped, _, args, kwargs):
    halt_replay(CannotReplay("Acme's remote tools cannot be replayed."))
    return wrapped(*args, **kwargs)

seams = [Seam("acme", "run", run, "Acme tools"), Seam("acme", "run_remotely", run_remotely, "Acme tools")]
INTEGRATION = Integration(name="acme", seams=seams)
""",
    "story.py": """
import acme
import runtape_sdk as runtape

@runtape.trace
def agent(remote):
    if remote:
        acme.run_remotely()
    return acme.run("add", {"a": 1})

for remote in (False, True):
    agent(remote)
    try:
        print(runtape.replay(runtape.load()).resume(agent, live=False).value)
    except runtape.CannotReplay as refusal:
        print(refusal)
print(*acme.RAN)
""",
}


def test_its_tools_are_recorded_and_replayed_and_it_can_stop_a_replay():
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    done = subprocess.run([sys.executable, "story.py"], capture_output=True, text=True, check=False)
    assert done.stdout.splitlines() == ["2", "Acme's remote tools cannot be replayed.", "add remote add"], done.stderr
