"""A domain's recorded runs, and their reward."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import runtape_sdk as runtape

from . import airline, retail
from .common import TRANSFER
from .database import Json, Tables
from .environment import TauEnvironment

DOMAINS = {"airline": airline, "retail": retail}


class Domain:
    def __init__(self, data: Path, name: str) -> None:
        self.name = name
        self.folder = data / name if (data / name).is_dir() else data
        if not (self.folder / "db").is_dir():
            raise FileNotFoundError(f"{data} has no {name}/db folder. Point --data at the tau data.")
        self._tables = Tables(self.folder / "db")
        module = DOMAINS[name]
        self._tools = {tool.__name__: tool for tool in (*module.READS, *module.WRITES)}
        self.writes = frozenset(tool.__name__ for tool in module.WRITES)
        self.tools: list[Json] = json.loads((self.folder / "tools.json").read_text(encoding="utf-8"))

    def environment(self) -> TauEnvironment:
        return TauEnvironment(self._tables, self._tools)

    def cases(self, runs_file: Path | None = None) -> list["Case"]:
        path = runs_file or self.folder / "runs.json"
        runs = runtape.runs(path, tools=self.tools)
        records = json.loads(path.read_text(encoding="utf-8"))
        if len(runs) != len(records):
            raise runtape.RuntapeError(f"Only {len(runs)} of the {len(records)} records in {path} are runs.")
        # The ground truth is in the metadata, so what is measured gets the run without it.
        blind = [runtape.Run(id=run.id, name=run.name, steps=run.steps, path=run.path) for run in runs]
        return [Case(self, run, record) for run, record in zip(blind, records, strict=True)]


@dataclass(frozen=True, eq=False)
class Case:
    domain: Domain
    run: runtape.Run
    record: Json

    @property
    def task_id(self) -> int:
        return self.record["task_id"]

    @property
    def passed(self) -> bool:
        return self.record["reward"] == 1

    @property
    def truth(self) -> list[tuple[str, Json]]:
        """The ground-truth calls."""
        return [(action["name"], action["kwargs"]) for action in self.record["info"]["task"]["actions"]]

    def __str__(self) -> str:
        return f"{self.domain.name} task {self.task_id} trial {self.record['trial']}"

    def grader(self, environment: TauEnvironment) -> bool:
        """The reward. The conversation stays as recorded, so a patch can neither add nor remove the run's ending."""
        return (
            self.finished
            and self.outputs_said
            and environment.transferred == self._ends_in_transfer
            and environment.database_fingerprint() == self._right_database
        )

    @cached_property
    def _ends_in_transfer(self) -> bool:
        *_, asked, last = [{}, *self.record["traj"]]
        return last["role"] == "tool" and any(c["function"]["name"] == TRANSFER for c in asked.get("tool_calls") or ())

    @cached_property
    def finished(self) -> bool:
        last = self.record["traj"][-1]
        return self._ends_in_transfer or (last["role"] == "user" and "###STOP###" in (last["content"] or ""))

    @cached_property
    def outputs_said(self) -> bool:
        messages = [m for m in self.record["traj"] if m["role"] == "assistant" and not m.get("tool_calls")]
        replies = [(message["content"] or "").lower().replace(",", "") for message in messages]
        return all(any(out.lower() in reply for reply in replies) for out in self.record["info"]["task"]["outputs"])

    @cached_property
    def _right_database(self) -> Hashable:
        environment = self.domain.environment()
        for name, arguments in self.truth:
            if name != TRANSFER:
                environment.call(name, arguments)
        return environment.database_fingerprint()
