"""Runs the stand-in agent several times on each task, and grades the runs."""

import json
import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import runtape_sdk as runtape
from runtape_sdk.patching import SQLiteEnvironment

from .agent import Made, StandInAgent
from .store import DEFINITIONS, PROSE, Json, new_environment, what_counts
from .tasks import draw_task

TRIALS = 4


@dataclass(frozen=True, eq=False)
class ClinicCase:
    run: runtape.Run
    made: list[Made]
    passed: bool
    environment: SQLiteEnvironment
    """In the state that the run began in. The trials of a task share it."""
    wanted: Any

    def grader(self, environment: SQLiteEnvironment) -> bool:
        return bool(what_counts(environment.connection) == self.wanted)

    def passes_with(self, position: int, dropped: int, inserted: Sequence[tuple[str, Json]]) -> bool:
        """Whether the run passes after one splice. A call that found the database busy stays without effect."""
        before, after = (
            [(made.name, made.arguments) for made in part if made.reached_the_tool]
            for part in (self.made[:position], self.made[position + dropped :])
        )
        return bool(_outcome(self.environment, [*before, *inserted, *after]) == self.wanted)

    def passes_as(self, run: runtape.Run) -> bool:
        """Whether the calls of another run pass this task."""
        return self.passes_with(0, len(self.made), [(s.name, s.arguments) for s in run.steps if s.kind == "tool"])


def clinic_cases(seed: int, tasks: int) -> Iterator[list[ClinicCase]]:
    """Gives the trials of each task."""
    for number in range(tasks):
        draw, environment = random.Random(f"{seed} task {number}"), new_environment(f"{seed} store {number}")
        task, start = draw_task(environment.connection, draw), environment.snapshot()
        parameters = {tool["function"]["name"]: tool["function"]["parameters"]["required"] for tool in DEFINITIONS}
        right = [(r.tool, r.arguments | dict.fromkeys(PROSE & set(parameters[r.tool]), "")) for r in task.requests]
        wanted, cases = _outcome(environment, right), []
        for _ in range(TRIALS):
            agent = StandInAgent(environment, task, draw)
            agent.run()
            passed = what_counts(environment.connection) == wanted
            environment.restore(start)
            cases.append(ClinicCase(_imported(agent.messages), agent.made, passed, environment, wanted))
        yield cases
        environment.close()


def _outcome(environment: SQLiteEnvironment, calls: Sequence[tuple[str, Json]]) -> Any:
    start = environment.snapshot()
    for name, arguments in calls:
        try:
            environment.call(name, arguments)
        except Exception:  # a tool's error changes nothing, and the run goes on
            continue
    outcome = what_counts(environment.connection)
    environment.restore(start)
    return outcome


def _imported(messages: list[Json]) -> runtape.Run:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.json")
        path.write_text(json.dumps({"messages": messages}), encoding="utf-8")
        return runtape.load(path, tools=DEFINITIONS)
