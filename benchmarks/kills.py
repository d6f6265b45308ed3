#!/usr/bin/env python3
"""Kill an agent with SIGKILL at random moments, recover it, and count what was lost or done twice.

The model is a stand-in behind the real openai client. Its replies and the tools' results hold fresh random values.
The judge is a journal that the agent's side keeps, not the tape. Recoveries are killed too.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import openai

import runtape_sdk as runtape
from runtape_sdk.guards import InDoubt, recover, unfinished
from runtape_sdk.testing import call_reply, text_reply

ORDERS = 3
MOST_KILLS_OF_A_RUN = 3
SIDE_EFFECTS = [f"{tool}:{order}" for order in range(ORDERS) for tool in ("charge", "ship", "email")]


def note(event: str, what: str, value: str = "") -> None:
    with Path("journal").open("ab", buffering=0) as file:
        file.write(f"\n{event} {what} {value} .".encode())


def noted(event: str) -> list[tuple[str, str]]:
    return [(what, value) for kind, what, value in journal() if kind == event]


def journal() -> list[list[str]]:
    lines = Path("journal").read_text().splitlines() if Path("journal").exists() else []
    return [line.split(" ")[:3] for line in lines if line.endswith(" .")]


def work(what: str) -> str:
    """There is time to be killed on both sides of the effect."""
    time.sleep(0.001)
    note("did", what, receipt := uuid.uuid4().hex[:8])
    time.sleep(0.001)
    return receipt


@runtape.tool
def quote(order: int) -> str:
    return work(f"quote:{order}")


@runtape.tool(mutates=True)
def charge(order: int, price: str) -> str:
    return work(f"charge:{order}")


@runtape.tool(mutates=True)
def ship(order: int) -> str:
    return work(f"ship:{order}")


@runtape.tool(mutates=True)
def email(order: int) -> str:
    return work(f"email:{order}")


def stand_in(request: httpx2.Request) -> httpx2.Response:
    messages = json.loads(request.content)["messages"]
    turn = sum(message["role"] == "assistant" for message in messages)
    order, stage = divmod(turn, 3)
    calls = [
        [call_reply("quote", order=order)],
        [call_reply("charge", order=order, price=messages[-1]["content"])],
        [call_reply("ship", order=order), call_reply("email", order=order)],
    ][stage]
    message = text_reply(work(f"model:{turn}"))
    message |= {"tool_calls": [call["tool_calls"][0] for call in calls]} if order < ORDERS else {}
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    return httpx2.Response(200, json={"id": "c", "object": "chat.completion", "created": 0, "choices": [choice]})


CLIENT = openai.OpenAI(
    api_key="none",
    base_url="http://127.0.0.1:9/v1",
    http_client=httpx2.Client(transport=httpx2.MockTransport(stand_in)),
)


def carry_out(call: openai.types.chat.ChatCompletionMessageFunctionToolCall) -> dict[str, str]:
    arguments = json.loads(call.function.arguments)
    result = {"quote": quote, "charge": charge, "ship": ship, "email": email}[call.function.name](**arguments)
    note("got", f"{call.function.name}:{arguments['order']}", result)
    return {"role": "tool", "tool_call_id": call.id, "content": result}


@runtape.trace
def agent(task: str) -> str:
    messages, turn = [{"role": "user", "content": task}], 0
    with ThreadPoolExecutor(2) as pool:
        while True:
            reply = CLIENT.chat.completions.create(model="stand-in", messages=messages).choices[0].message
            note("got", f"model:{turn}", reply.content)
            if not reply.tool_calls:
                return "done"
            messages += [reply.model_dump(exclude_none=True), *pool.map(carry_out, reply.tool_calls)]
            turn += 1


def start() -> None:
    agent("Fulfil the orders.")


def go_on() -> None:
    """What a supervisor would do. For a call in doubt it looks at the world, as a person would."""
    if not (waiting := unfinished()):
        return None if noted("did") else start()
    try:
        recovered = recover(waiting[0], agent)
    except InDoubt as doubt:
        done = dict(noted("did"))
        calls = {step.span_id: f"{step.name}:{step.arguments['order']}" for step in doubt.steps}
        for what in calls.values():
            note("doubt", what, "happened" if what in done else "not_happened")
        results = {span_id: done[what] for span_id, what in calls.items() if what in done}
        recovered = recover(waiting[0], agent, results=results, rerun=calls.keys() - results.keys())
    assert recovered.value == "done", recovered
    return None


def in_a_process(task: Callable[[], None], kill_after: float | None) -> bool:
    """Whether it was killed. Forking saves importing everything again."""
    if (pid := os.fork()) == 0:
        try:
            task()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code > 0:
        sys.exit("A process failed by itself.")
    return code == -signal.SIGKILL


def judge() -> Counter[str]:
    """A step is finished once the agent has got its result. It is lost if it is done again, or its result changes."""
    counts, got, lost = Counter[str](), {}, set()
    for event, what, value in journal():
        if event != "doubt" and what in got:
            lost |= {what} if event == "did" or got[what] != value else set()
        if event == "got":
            got.setdefault(what, value)
    counts["finished_steps_lost"] = len(lost)
    effects = Counter(what for what, _ in noted("did"))
    counts["side_effects_repeated"] = sum(max(0, effects[what] - 1) for what in SIDE_EFFECTS)
    counts["side_effects_missing"] = sum(effects[what] == 0 for what in SIDE_EFFECTS)
    counts.update(f"in_doubt_{value}" for _, value in noted("doubt"))
    run = runtape.load()
    whole = run.failure is None and len(run.steps) == 2 + ORDERS * 7 and all(step.finished for step in run.steps)
    counts["runs_not_whole"] = int(not whole)
    return counts


def measure(kills: int, seed: int, after_a_kill: Callable[[], None]) -> dict[str, int]:
    moments, counts, seconds = random.Random(seed), Counter[str](), 0.0
    for trial in range(-2, 100 * kills):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ["RUNTAPE_DIR"] = folder
            began = time.monotonic()
            if trial < 0:  # once here, so that forks inherit what it imports, and once to see how long it takes
                start() if trial == -2 else in_a_process(start, None)
                seconds = time.monotonic() - began
                continue
            for life in range(MOST_KILLS_OF_A_RUN + 1):
                seen, spared = len(journal()), life == MOST_KILLS_OF_A_RUN or counts["kills"] >= kills
                moment = moments.uniform(0, 2 * seconds if life else seconds)  # a recovery has the tape to play first
                if not in_a_process(after_a_kill if life else start, None if spared else moment):
                    break
                if len(journal()) > seen:  # a kill before the agent's first move proves little, and is not counted
                    counts.update(kills=1, kills_of_a_recovery=int(seen > 0))
            counts.update(judge(), runs=1)
        if counts["kills"] >= kills:
            break
    os.chdir("/")
    return dict(sorted(counts.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--restart", action="store_true", help="the control: start again in place of recovering")
    args = parser.parse_args()
    counts = measure(args.kills, args.seed, start if args.restart else go_on)
    print(json.dumps(counts))
    faults = ("finished_steps_lost", "side_effects_repeated", "side_effects_missing", "runs_not_whole")
    sys.exit(int(counts["kills"] < args.kills or any(counts.get(name) for name in faults)))


if __name__ == "__main__":
    main()
