"""Calls a user's environment and grader, sync or async, for a patch or a diff."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, runtime_checkable

from runtape_sdk.capture.recording import Within
from runtape_sdk.core.awaiting import wait_here
from runtape_sdk.core.data import Json
from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run
from runtape_sdk.core.scoring import read_answer
from runtape_sdk.core.state_hash import fingerprint
from runtape_sdk.core.values import plain
from runtape_sdk.features.patch.calls import CallResult, ReplayCall

Grader = Callable[..., Any]
_WANTS = {"run": "run", "environment": "environment", "env": "environment", "state": "state"}


@runtime_checkable
class Environment(Protocol):
    """Tools over a state that can be saved and put back. It is handed over in the state that the run began in.

    Two more methods are optional. `state()` gives the present state as plain data, for graders and reports; without
    it, the snapshot stands in. `fingerprint()` gives a hashable value that is equal only for equal states; without
    it, the snapshot is hashed. Any method may be async.
    """

    def call(self, name: str, arguments: Json) -> Any:
        """Run a tool and return its result. An exception is the tool's error, and the replay goes on."""

    def snapshot(self) -> Any:
        """Return the present state, in any form that later calls leave untouched."""

    def restore(self, snapshot: Any) -> None:
        """Go back to a snapshot. The same one may be restored many times."""


class EnvironmentDriver:
    """Makes every call to a user's environment, for a patch and a diff alike. Any of its methods may be async."""

    def __init__(self, environment: Any) -> None:
        lacking = [name for name in ("call", "snapshot", "restore") if not callable(getattr(environment, name, None))]
        if lacking or isinstance(environment, type):
            what = f"lacks {' and '.join(lacking)}" if lacking else "is a class: pass an instance"
            raise BadOption(
                "An environment has the methods call(name, arguments), snapshot() and restore(snapshot). "
                f"{environment!r:.80} {what}. Ready ones are in runtape_sdk.patching."
            )
        self.given = environment

    def call(self, name: str, arguments: Json) -> Any:
        """Runs a tool outside any run, where a decorated one is neither recorded nor intercepted."""
        with Within(None):
            return wait_here(self.given.call(name, arguments))

    def perform(self, call: ReplayCall) -> CallResult:
        """Runs a tool on a copy of the arguments, and copies its result or error before the state can move on."""
        try:
            return CallResult(plain(self.call(call.name, json.loads(call.text))))
        except Exception as error:
            return CallResult(None, f"{type(error).__name__}: {error}")

    def snapshot(self) -> Any:
        return wait_here(self.given.snapshot())

    def restore(self, snapshot: Any) -> None:
        wait_here(self.given.restore(snapshot))

    def state(self) -> Any:
        """The present state, for reading only."""
        state = getattr(self.given, "state", None)
        return wait_here(state()) if callable(state) else self.snapshot() if state is None else state

    def fingerprint(self) -> Any:
        """A value that is equal only for equal states. None when they cannot be told from unequal ones."""
        own = getattr(self.given, "fingerprint", None)
        return wait_here(own()) if callable(own) else fingerprint(self.snapshot())

    @contextmanager
    def borrowed(self, snapshot: Any = None) -> Iterator[None]:
        """Starts from the snapshot, if there is one, and leaves the environment as it was found."""
        found = self.snapshot()
        try:
            if snapshot is not None:
                self.restore(snapshot)
            yield
        finally:
            self.restore(found)


class GraderFailed(BadOption):
    """The grader raised an exception, which is neither a pass nor a fail."""


class GraderCaller:
    """Calls a grader with what its parameters name: `run`, `environment` (or `env`) and `state`.

    A parameter with another name gets the run if it is the first, and else the environment.
    """

    def __init__(self, grader: Grader, environment: EnvironmentDriver) -> None:
        if not callable(grader):
            raise BadOption(f"The grader must be a function that is true when a run passed, not {grader!r:.80}.")
        self._grader, self._environment, self.calls = grader, environment, 0
        try:
            parameters = list(inspect.signature(grader).parameters.values())
        except (TypeError, ValueError):
            self._wants = ["run"]
        else:
            positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
            names = [p.name for i, p in enumerate(positional) if p.default is p.empty or (not i and p.name in _WANTS)]
            if len(names) > 3:
                raise BadOption(f"A grader takes `run`, `environment` or `state`. This one needs {', '.join(names)}.")
            self._wants = [_WANTS.get(name, "environment" if i else "run") for i, name in enumerate(names)]
            if not names and any(p.kind is p.VAR_POSITIONAL for p in parameters):
                self._wants = ["run"]
        self.reads_run = "run" in self._wants
        """If not, two replays that end in the same state get the same grade."""

    def __call__(self, run: Callable[[], Run]) -> bool:
        given: dict[str, Callable[[], Any]] = {
            "run": run,
            "environment": lambda: self._environment.given,
            "state": self._environment.state,
        }
        self.calls += 1
        arguments = [given[want]() for want in self._wants]
        try:
            answer = wait_here(self._grader(*arguments))
            score = read_answer(answer)
        except (Exception, SystemExit) as error:
            raise GraderFailed(
                f"The grader, given the {' and the '.join(self._wants) or 'environment in its final state'}, raised "
                f"{type(error).__name__}: {error}. Its parameters' names say what it gets: run, environment or state."
            ) from error
        if score.value is not None:
            return score.value
        if isinstance(answer, int | float):
            raise BadOption(f"The grader must say pass or fail, but {score.reason}. Compare it to a threshold.")
        # A match or a list of rows counts by its truth. A forgotten return, or a report, would only pass for a grade.
        if score.truthy is None or isinstance(answer, str | tuple | dict | None):
            raise BadOption(f"The grader must return True or False, and gave {answer!r:.80}.")
        return score.truthy
