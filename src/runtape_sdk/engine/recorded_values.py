"""A recorded step's result or exception, as the object that the agent got."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.loaded_classes import LoadedClasses
from runtape_sdk.core.rebuilding import Rebuilder
from runtape_sdk.core.run import Step
from runtape_sdk.core.run_interventions import ReplaceResult
from runtape_sdk.store import names

_PATIENCE_SECONDS = 1.0


def attribute(step: Step, key: str) -> Any:
    try:
        return json.loads(step.attributes.get(key, "null"))
    except (ValueError, TypeError):
        raise CannotReplay(f"Step {step.span_id} is damaged: its {key} is not JSON.") from None


def wait_of(step: Step) -> float:
    """A call that was cancelled, as by a timeout, waits to be cancelled again."""
    if step.attributes.get(names.ERROR_TYPE) != "CancelledError":
        return 0.0
    return 2 * ((step.ended_ns or step.started_ns) - step.started_ns) / 1e9 + _PATIENCE_SECONDS


def has_no_end(step: Step) -> bool:
    return not step.finished or step.attributes.get(names.ERROR_TYPE) in ("KeyboardInterrupt", "Halt")


class RecordedValues:
    def __init__(self, classes: LoadedClasses, halt: Callable[[BaseException], NoReturn]) -> None:
        self._classes, self._halt = classes, halt

    def result(self, step: Step) -> Any:
        return self._built(step.name, lambda built: built.value(step.result, attribute(step, names.RESULT_SHAPE)))

    def error(self, step: Step) -> BaseException | None:
        if step.error is None:
            return None
        # An imported step has only the name of its exception, if that.
        name, colon, text = step.error.partition(": ")
        if not name.isidentifier() or not (colon or names.EXCEPTION in step.attributes):
            name, text = str(step.attributes.get(names.ERROR_TYPE, "Exception")), step.error
        named = {"classes": [f"builtins:{name}"], "held": {"args": [text], "state": {}}, "shape": None}
        error: BaseException = self._built(
            step.name, lambda built: built.error(attribute(step, names.EXCEPTION) or named, text)
        )
        return error

    def replacement(self, tool: str, edit: ReplaceResult) -> Any:
        if described := edit.error:
            return self._built(tool, lambda built: built.error(described, edit.value))
        return self._built(tool, lambda built: built.value(edit.value, edit.shape))

    def _built(self, tool: str, build: Callable[[Rebuilder], Any]) -> Any:
        try:
            return build(Rebuilder(self._classes, partial(self._used, tool)))
        except CannotReplay as reason:
            self._halt(CannotReplay(f"The result of {tool} cannot be given back: {reason}."))

    def _used(self, tool: str, kind: str) -> NoReturn:
        self._halt(
            CannotReplay(
                f"The agent used a {kind} that came from {tool}, and such an object cannot be stored. Have the tool "
                "give plain data, a dataclass or a pydantic model, and record the run again."
            )
        )
