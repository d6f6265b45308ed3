"""How commands scale with the number of runs in the store, and how a run's page scales with its steps.

python benchmarks/listing.py [--runs 50000]

Times are CPU time, the least of three. The model is a stand-in on a mock transport.
"""

import argparse
import contextlib
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import httpx2
import openai

import runtape_sdk as runtape
from runtape_sdk.cli import main
from runtape_sdk.data import RunLabel
from runtape_sdk.report.pages.server import Site
from runtape_sdk.report.pages.sources import Sources
from runtape_sdk.store.folder import run_path
from runtape_sdk.store.run_labels import add_label
from runtape_sdk.testing import call_reply, text_reply

FEW = 500
COMMANDS = [
    ["ls"],
    ["ls", "--conversation", "chat-7"],
    ["ls", "--metadata", "user=user-3"],
    ["ls", "--metadata", "release=2.4", "--since", "1d"],
    ["ls", "--failed", "--limit", "10"],
    ["show", "tool:unknown"],
]


def record(turns):
    replies = iter([*(call_reply("page", number=number) for number in range(turns)), text_reply("Done.")])
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, json={"choices": [{"index": 0, "message": next(replies)}]})
    )
    client = openai.OpenAI(
        api_key="none", base_url="http://127.0.0.1/v1", http_client=httpx2.Client(transport=transport)
    )
    page = runtape.tool("page")(lambda number: {"number": number, "text": f"A line of page {number}. " * 20})
    messages = [{"role": "user", "content": "Read."}]
    with runtape.trace("reader", conversation="chat-#", metadata={"user": "user-#", "release": "2.4"}) as run:
        for number in range(turns + 1):
            # As extra_body, the messages skip the client's own slow checking of their types.
            response = client.chat.completions.create(model="stand-in", messages=[], extra_body={"messages": messages})
            if (reply := response.choices[0].message).tool_calls:
                result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": json.dumps(page(number))}
                messages += [reply.model_dump(exclude_none=True), result]
    return run.load()


def store_of(folder, run, count):
    """Copies of one run: ten turns to a conversation, five conversations to a user, and one run in fifty failed."""
    (folder / "runs").mkdir(parents=True)
    text = run.path.read_text()
    for number in range(count):
        path = run_path(folder, run_id := f"{number:032x}", started := run.steps[0].started_ns + number * 1000)
        own = text.replace("chat-#", f"chat-{number // 10}").replace("user-#", f"user-{number // 50}")
        path.write_text(own.replace(run.id, run_id).replace(str(run.steps[0].started_ns), str(started)))
        if number % 50 == 0:
            add_label(path, RunLabel(passed=False, time=datetime.now(UTC)))
    return folder


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(work, before=lambda: None, repeats=3):
    times = []
    for _ in range(repeats):
        before()
        started = cpu_seconds()
        work()
        times.append(cpu_seconds() - started)
    return min(times)


def as_process(command):
    done = subprocess.run([sys.executable, "-m", "runtape_sdk", *command], capture_output=True, text=True, check=False)
    confirm(command, done.stdout + done.stderr)


def in_process(command):
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed), contextlib.suppress(SystemExit):
        main(command)
    confirm(command, printed.getvalue())


def confirm(command, printed):
    """A command that failed, or found nothing, would be quick for the wrong reason."""
    if not (printed.count("reader") and " #" in printed if command[0] == "ls" else "tool:page" in printed):
        raise SystemExit(f"{' '.join(command)} printed: {printed}")


def measure_store(store):
    """The seconds of each command, in a store that stands still and in one to which a run has just been added."""
    os.environ["RUNTAPE_DIR"] = str(store)
    found = {("the first ls, which builds the index", "a process"): seconds(lambda: as_process(["ls"]), repeats=1)}
    for command in COMMANDS:
        name = " ".join(command)
        found[name, "a process, after a new run"] = seconds(partial(as_process, command), partial(record, 4))
        found[name, "in process, after a new run"] = seconds(partial(in_process, command), partial(record, 4))
        found[name, "in process, no new run"] = seconds(partial(in_process, command), partial(time.sleep, 0.1))
    found["the viewer's list", "in process, no new run"] = seconds(lambda: Site(Sources()).page([], {}))
    return found


def measure_stores(folder, run, count):
    few, many = (measure_store(store_of(folder / name, run, size)) for name, size in (("few", FEW), ("many", count)))
    for (command, how), base in few.items():
        more = many[command, how]
        times = {f"ms_at_{FEW}": round(1000 * base), f"ms_at_{count}": round(1000 * more)}
        yield {"command": command, "as": how} | times | {"ratio": round(more / base, 2)}
    sizes = (sum(file.stat().st_size for file in (folder / "many" / part).iterdir()) for part in ("index", "runs"))
    yield dict(zip(("index_megabytes", "runs_megabytes"), (round(size / 1e6) for size in sizes), strict=True))


def measure_page(medium, long):
    sizes = [len(runtape.view(run).html) for run in (medium, long)]
    times = [seconds(lambda run=run: runtape.view(run.id)) for run in (medium, long)]
    return {
        "page_of_steps": len(long.steps),
        "seconds": round(times[1], 2),
        "megabytes": round(sizes[1] / 1e6, 1),
        "time_over_100_steps": round(times[1] / times[0], 1),
        "size_over_100_steps": round(sizes[1] / sizes[0], 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50_000, help="the size of the larger store")
    count = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RUNTAPE_DIR"] = folder
        short, medium, long = map(record, (4, 49, 499))
        print(json.dumps(measure_page(medium, long)), flush=True)
        for row in measure_stores(Path(folder), short, count):
            print(json.dumps(row), flush=True)
