#!/usr/bin/env python3
"""Several processes record and sample on one store, and are killed at random. Is anything that finished lost?

The model is a function, not a language model. It needs a system that can fork.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import tempfile
import time
import uuid
from pathlib import Path

import runtape_sdk as runtape


def model(_request: dict) -> str:
    return uuid.uuid4().hex


model.cache_key = "random"


@runtape.tool(mutates=True)
def note(number: int) -> str:
    return "noted " * 2000


def point_for(folder: Path, task: str) -> runtape.Replay:
    log = folder / f"{task}.json"
    if not log.exists():
        log.write_text(json.dumps([{"role": "user", "content": task}, {"role": "assistant", "content": "Done."}]))
    return runtape.replay(runtape.load(log, model="stand-in"))


def work(folder: Path) -> None:
    """Each piece of work is reported once it has returned, which is when a user would count on it."""
    for number in itertools.count():
        with runtape.trace("worker") as run:
            note(number)
        replies = [reply.text for reply in point_for(folder, run.id).sample(4, model=model)]
        with (folder / f"{os.getpid()}.done").open("a") as done:
            done.write(json.dumps([run.id, replies]) + "\n")


def kill_at_random(folder: Path, kills: int, processes: int, seed: int) -> None:
    context, chance = multiprocessing.get_context("fork"), random.Random(seed)
    workers = []
    for started in range(kills + processes):
        if started >= processes:
            # It has finished something, and is somewhere in the next piece.
            worker = workers.pop(chance.randrange(len(workers)))
            while worker.is_alive() and not (folder / f"{worker.pid}.done").exists():
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.03))
            worker.kill()
            worker.join()
            assert worker.exitcode < 0, "a worker failed by itself"
        if started < kills:
            workers.append(context.Process(target=work, args=(folder,)))
            workers[-1].start()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["RUNTAPE_DIR"] = str(folder / "store")
        point_for(folder, "warm-up").sample(1, model=model, dry_run=True)  # so that each fork has its imports
        kill_at_random(folder, args.kills, args.processes, args.seed)
        finished = [json.loads(line) for path in folder.glob("*.done") for line in path.read_text().splitlines()]
        whole = {run.id for run in runtape.runs() if len(run.steps) == 2 and all(s.finished for s in run.steps)}
        lost_samples = 0
        for run_id, replies in finished:
            again = point_for(folder, run_id).sample(4, model=model)
            lost_samples += len(set(replies) - {reply.text for reply in again})
        lost_runs = sum(run_id not in whole for run_id, _ in finished)
    print(
        json.dumps(
            {"kills": args.kills, "finished": len(finished), "lost_runs": lost_runs, "lost_samples": lost_samples}
        )
    )


if __name__ == "__main__":
    main()
