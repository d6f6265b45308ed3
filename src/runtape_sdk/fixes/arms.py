"""The requests under test, each with the replies drawn for it so far. Candidates that need one request share it."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from runtape_sdk.ablation.settings import sampling_settings
from runtape_sdk.core.errors import ProviderError
from runtape_sdk.core.reply import Reply
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.engine.point import Point
from runtape_sdk.engine.resend import Resend, Resender
from runtape_sdk.fixes.changes import Fix, as_edits
from runtape_sdk.wire.context import Context

OpenResender = Callable[[Point, Any], Resender]
"""For a point and another model, or None for the model of the diagnosis."""


class CutShort(Exception):
    """The samples that were asked for did not all come."""


@dataclass(eq=False)
class Arm:
    trial: Resend
    replies: list[Reply] = field(default_factory=list)
    error: ProviderError | None = None
    """Why the provider would not answer this request."""


class Arms:
    def __init__(
        self, engine: Engine, open_resender: OpenResender, temperature: float | None, stack: ExitStack
    ) -> None:
        self.engine = engine
        self._open, self._temperature, self._stack = open_resender, temperature, stack
        self._resenders: dict[tuple[int, int], Resender] = {}
        self._arms: dict[tuple[int, str], Arm] = {}

    def resender(self, point: Point, model: Any = None) -> Resender:
        key = id(point), id(model)
        if key not in self._resenders:
            self._resenders[key] = self._stack.enter_context(self._open(point, model))
        return self._resenders[key]

    def context(self, point: Point) -> Context:
        return self.resender(point).context

    def arm(self, point: Point, fix: Fix | None = None) -> Arm:
        resender = self.resender(point, fix.model if fix else None)
        recorded = resender.context.request
        request = fix.apply(resender.context) if fix else recorded
        trial = resender.trial([*as_edits(recorded, request), *sampling_settings(request, self._temperature)])
        return self._arms.setdefault((id(resender), json.dumps(trial.request)), Arm(trial))

    def draw(self, arms: Sequence[Arm], total: int) -> None:
        """Bring each arm up to `total` replies, as far as the budget and the provider allow."""
        short = [arm for arm in dict.fromkeys(arms) if len(arm.replies) < total and not arm.error]
        if not short:
            return
        try:
            drawn = self.engine.sample([(arm.trial, total - len(arm.replies)) for arm in short], "fixes")
        except Stopped:
            return
        for arm, replies in zip(short, drawn, strict=True):
            arm.replies += replies
            if len(arm.replies) < total and not self.engine.stopped:
                arm.error = self.engine.last_error

    def need(self, arm: Arm, total: int) -> list[Reply]:
        self.draw([arm], total)
        if len(arm.replies) < total:
            raise CutShort(f"The provider refused the request. {arm.error}" if arm.error else "")
        return arm.replies
