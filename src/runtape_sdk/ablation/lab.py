"""Turns masks into requests for the engine, and replies into observations."""

from collections.abc import Sequence
from typing import NamedTuple

from runtape_sdk.ablation.search.design import Arm
from runtape_sdk.ablation.search.observations import Mask, Observations, Outcome
from runtape_sdk.ablation.stalls import Judge
from runtape_sdk.core.interventions import RequestEdit
from runtape_sdk.core.reply import Reply
from runtape_sdk.engine.engine import Engine
from runtape_sdk.engine.resend import Resend, Resender


class Seen(NamedTuple):
    outcome: Outcome
    reply: Reply


class Lab:
    def __init__(self, engine: Engine, resender: Resender, judge: Judge, settings: Sequence[RequestEdit]) -> None:
        """`settings` are edits that every arm gets."""
        self.engine, self._resender, self._judge, self._settings = engine, resender, judge, settings
        self.seen = Observations(len(resender.context.leaves))
        self.stall_replies: dict[bytes, Reply] = {}

    def trial(self, kept: Mask, *, as_recorded: bool = False) -> Resend:
        return self._resender.trial(() if as_recorded else self._settings, (~kept).tolist())

    def explore(self, arms: Sequence[Arm]) -> None:
        """Batched samples. They guide the search, and never convict."""
        results = self.engine.sample([(self.trial(arm.kept), arm.samples) for arm in arms], "search")
        self.seen.round += 1
        for arm, replies in zip(arms, results, strict=True):
            for reply in replies:
                self._note(arm.kept, reply)
            if not replies and not self.engine.stopped:
                self.seen.add(arm.kept, Outcome.REFUSED)

    def compare(self, masks: Sequence[Mask], count: int, series: str) -> list[list[Seen]]:
        """Blocks of one fresh sample of each mask, in random order."""
        blocks = self.engine.blocks([self.trial(mask) for mask in masks], count, series)
        self.seen.round += 1
        return [[self._note(mask, reply) for mask, reply in zip(masks, block, strict=True)] for block in blocks]

    def _note(self, kept: Mask, reply: Reply) -> Seen:
        outcome = self._judge.outcome(reply, kept)
        self.seen.add(kept, outcome)
        if outcome == Outcome.STALL:
            self.stall_replies.setdefault(kept.tobytes(), reply)
        return Seen(outcome, reply)
