"""Fifty runs at once on one client give fifty clean files."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import runtape_sdk as runtape
from tests.conformance.subjects import step_named, steps_of

TASKS = {f"Forward invoice {number}.": number for number in range(100, 150)}


async def in_tasks(agent):
    await asyncio.gather(*map(agent, TASKS))


def test_fifty_runs_at_once_do_not_mix(crowded_stage):
    stage = crowded_stage
    if stage.is_async:
        stage.loop.run(in_tasks(stage.agent))
    else:
        with ThreadPoolExecutor(len(TASKS)) as pool:
            list(pool.map(stage.agent, TASKS))

    runs = runtape.runs()
    assert len({run.path for run in runs}) == 50
    assert {run.steps[0].arguments["task"] for run in runs} == TASKS.keys()
    for run in runs:
        root, *steps = run.steps
        task = root.arguments["task"]
        assert run.problems == ()
        assert len(steps) == (8 if stage.subject.hands_off else 6)
        assert all(step.parent_id == root.span_id and step.finished and not step.error for step in steps)
        assert step_named(run, "forward_invoice").arguments["number"] == TASKS[task]
        assert task in str(runtape.replay(steps_of(run, "model")[-1]).request)
