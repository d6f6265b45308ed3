"""A user's grader, which judges a whole run and is true when it passed."""

import inspect
from collections.abc import Callable
from typing import Any

from runtape_sdk.core.errors import BadOption
from runtape_sdk.core.run import Run
from runtape_sdk.patches.environment import Environment, settled, state_of

Grader = Callable[..., Any]
_WANTS = {"run": "run", "environment": "environment", "env": "environment", "state": "state"}


class GraderFailed(BadOption):
    """The grader raised an exception, which is neither a pass nor a fail."""


class Judge:
    """Calls a grader with what its parameters name: `run`, `environment` (or `env`) and `state`.

    A parameter with another name gets the run if it is the first, and else the environment.
    """

    def __init__(self, grader: Grader, environment: Environment) -> None:
        if not callable(grader):
            raise BadOption(f"The grader must be a function that is true when a run passed, not {grader!r:.80}.")
        self._grader, self._environment = grader, environment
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
            "environment": lambda: self._environment,
            "state": lambda: state_of(self._environment),
        }
        arguments = [given[want]() for want in self._wants]
        try:
            grade = settled(self._grader(*arguments))
        except Exception as error:
            raise GraderFailed(
                f"The grader, given the {' and the '.join(self._wants) or 'environment in its final state'}, raised "
                f"{type(error).__name__}: {error}. Its parameters' names say what it gets: run, environment or state."
            ) from error
        if isinstance(grade, int | float) and grade not in (0, 1):
            raise BadOption(f"The grader must say pass or fail, and gave the score {grade}. Compare it to a threshold.")
        # "fail" and (False, "why") are true, and a forgotten return is false: each would pass for a grade.
        if grade is None or isinstance(grade, str | tuple | dict):
            raise BadOption(f"The grader must return True or False, and gave {grade!r:.80}.")
        return bool(grade)
