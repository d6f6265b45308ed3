"""A private OpenTelemetry tracer, which the user's own set-up neither changes nor sees."""

import inspect
import os
from contextvars import ContextVar
from functools import cache

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Tracer

from runtape_sdk.store.names import SCOPE

RECORDED_IDS: ContextVar[tuple[int, int] | None] = ContextVar("runtape_recorded_ids", default=None)
"""While set, a new span gets this run's id and this step's, so that a recovery can finish a recorded step."""


class _SystemIds(IdGenerator):
    """The default draws from `random`, which would shift a seeded agent's numbers and repeat our ids."""

    def generate_span_id(self) -> int:
        return ids[1] if (ids := RECORDED_IDS.get()) else int.from_bytes(os.urandom(8)) or 1

    def generate_trace_id(self) -> int:
        return ids[0] if (ids := RECORDED_IDS.get()) else int.from_bytes(os.urandom(16)) or 1


@cache
def private_tracer() -> Tracer:
    # Any limit left at its default is read from OTEL_* variables, and would cut recorded content.
    unlimited = SpanLimits(**dict.fromkeys(inspect.signature(SpanLimits).parameters, SpanLimits.UNSET))
    provider = TracerProvider(
        sampler=ALWAYS_ON,
        resource=Resource.get_empty(),
        shutdown_on_exit=False,
        id_generator=_SystemIds(),
        span_limits=unlimited,
    )
    provider._disabled = False  # OTEL_SDK_DISABLED is about the user's telemetry; ours has RUNTAPE_DISABLED
    return provider.get_tracer(SCOPE)
