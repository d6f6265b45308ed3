"""One task on a real model, at any endpoint that speaks Chat Completions and needs no key.

CLERK_BASE_URL=http://127.0.0.1:PORT/v1 CLERK_MODEL=smollm2 runtape-sdk suite examples/suite/live.py
"""

import os
from functools import partial

from clerk import clerk
from sandbox import Sandbox, sandbox

from runtape_sdk import Budget
from runtape_sdk.suites import Fault, Live, Task

if not os.environ.get("CLERK_BASE_URL"):
    raise RuntimeError("Set CLERK_BASE_URL to your model server's address, and CLERK_MODEL to its model's name.")

TASK = "Read the file notes.txt, and tell me when the shop closes."

TASKS = [
    Task(
        "closing_time",
        clerk,
        setup=partial(sandbox, {"notes.txt": "The shop closes at five."}),
        input=lambda box: {"task": TASK, "box": box, "may_use": ("read_file",)},
        model=Live(repeats=6, min_rate=0.5),
        faults=[Fault("rate_limit", model=True)],
        policy=Sandbox.policy,
        budget=Budget(steps=3),
        grader=lambda run: any(word in (run.value or "").lower() for word in ("five", "5")),
    )
]
