"""Puts a question of ours to a model, as a trial: by itself, or at the end of a recorded request.

A question goes the way of any rerun, so it has the same keys, routing, prices, cache and budget.
"""

import json
import threading
from collections.abc import Sequence
from dataclasses import replace

from runtape_sdk.core.errors import BadOption, ProviderError
from runtape_sdk.core.interventions import RequestEdit
from runtape_sdk.core.reply import Reply, Usage
from runtape_sdk.core.run import Endpoint
from runtape_sdk.engine.engine import Engine
from runtape_sdk.engine.trial import Attempt
from runtape_sdk.executors.point import Point, lone_call
from runtape_sdk.executors.resend import Resend, Resender, Resending
from runtape_sdk.executors.routing import format_at
from runtape_sdk.executors.transport import ModelLike
from runtape_sdk.store.importers.supplied import NO_MODEL
from runtape_sdk.wire.formats import wire_format
from runtape_sdk.wire.questions import question_alone, with_question

_ROOM = 2048  # tokens. Even a one-word answer needs them, since a model may think first.


def as_data(value: object) -> str:
    """Writes recorded text for a prompt of ours: as one line of JSON, which nothing in it can end or break out of."""
    return json.dumps(value, ensure_ascii=False, default=str)


class Questioner:
    """Asks one model questions that stand by themselves, with nothing of the recorded request in them.

    The model is the one that `resending` reruns the point on, which by default is the recorded one. `model` and
    `base_url` name another. It connects on first use, so a dry run needs no key.
    """

    def __init__(
        self,
        point: Point,
        resending: Resending,
        model: ModelLike | None = None,
        base_url: str | None = None,
        *,
        usual_tokens: int = 200,
        most_tokens: int = _ROOM,
        temperature: float | None = None,
    ) -> None:
        """`usual_tokens` is the likely length of an answer, for estimates."""
        step, endpoint = point.model_step, point.endpoint
        if model is None and (base_url is None or isinstance(resending.model, str)):
            model = resending.model
        elsewhere = base_url is not None and base_url != resending.base_url
        if elsewhere and (spoken := format_at(str(base_url), endpoint)) != endpoint.format:
            endpoint = Endpoint(format=spoken)
        if base_url is None and isinstance(model, str | None):
            base_url = resending.base_url
        if model is None and NO_MODEL in step.missing:
            raise BadOption(f"Step {step.span_id} does not say which model it called. Name one with model=.")
        recorded = step.arguments if isinstance(step.arguments, dict) else {}
        recorded_name = point.wire.model(recorded) or step.name
        self._name = model if isinstance(model, str) else recorded_name
        self._wire, self._limit = wire_format(endpoint.format), most_tokens
        self._recorded = recorded if endpoint is point.endpoint else {}
        self._settings = {} if temperature is None else {"temperature": temperature}
        asked = step.model_copy(update={"endpoint": endpoint, "usage": Usage(output_tokens=usual_tokens)})
        self._point = lone_call(asked, question_alone(self._wire, recorded_name, "?", most_tokens, self._recorded))
        # A tier is a field of the reruns' provider, which another may not know.
        self.resending = replace(resending, model=model, base_url=base_url, tier=None if elsewhere else resending.tier)
        """Where the questions go."""
        self._open: Resender | None = None
        self._lock = threading.Lock()

    @property
    def resender(self) -> Resender:
        """It has the model's name, and the advice for a refused key."""
        with self._lock:
            self._open = self._open or self.resending.resender(self._point)
            return self._open

    def question(self, text: str) -> Resend:
        """Gives the question as a trial, for its estimate. Recorded text goes into `text` through `as_data`."""
        request = question_alone(self._wire, self._name, text, self._limit, self._recorded)
        return Resend(self.resender, self._wire.for_resend(self._wire.with_settings(request, self._settings)))

    def ask(self, engine: Engine, texts: Sequence[str], series: str, count: int = 1) -> list[list[Reply]]:
        """Gives up to `count` answers to each question, as `Engine.sample` does. The engine closes the connection."""
        engine.on_exit(self._close)
        return engine.sample([(self.question(text), count) for text in texts], series)

    def _close(self) -> None:
        with self._lock:
            resender, self._open = self._open, None
        if resender:
            resender.close()


class _FollowUp(Resend):
    """It is not worth a second try."""

    def attempt(self, count: int) -> Attempt[Reply]:
        try:
            return super().attempt(count)
        except ProviderError as error:
            error.should_retry = False
            raise


def follow_up(resender: Resender, text: str, edits: Sequence[RequestEdit] = ()) -> Resend | None:
    """Gives a question at the end of the recorded request, as a trial. None in a format that cannot take one."""
    request = with_question(resender.wire, resender.context.edit(edits), text)
    return None if request is None else _FollowUp(resender, request)
