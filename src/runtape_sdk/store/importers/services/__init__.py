"""Turns what tracing services let their users download into spans, as OpenTelemetry's Python SDK would dump them.

A service's row is known by fields that no other service has, whatever list or object it comes in.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from runtape_sdk.core.data import Json
from runtape_sdk.store.importers.services import braintrust, jaeger, langfuse, langsmith, logfire, mlflow, phoenix


class TracingService(NamedTuple):
    is_row: Callable[[Json], bool]
    as_span: Callable[[Json], Json]
    advice: str = ""
    """What to download instead, when the rows hold no model or tool call."""


_SERVICES = (
    TracingService(langfuse.is_observation, langfuse.observation_span),
    TracingService(langfuse.is_trace, langfuse.trace_span, langfuse.ADVICE),
    TracingService(langsmith.is_run, langsmith.as_span, langsmith.ADVICE),
    TracingService(phoenix.is_row, phoenix.as_span),
    TracingService(jaeger.is_row, jaeger.as_span),
    TracingService(braintrust.is_event, braintrust.as_span),
    TracingService(logfire.is_record, logfire.as_span),
)
_UNPACKERS = (langfuse.unpacked, langsmith.unpacked, phoenix.unpacked, mlflow.unpacked, logfire.unpacked)


def service_of(row: Json) -> TracingService | None:
    return next((service for service in _SERVICES if service.is_row(row)), None)


def rows_in(value: Json) -> list[Any] | None:
    """The rows of an object that holds them in a service's own way. None for any other object."""
    return next((rows for unpacked in _UNPACKERS if (rows := unpacked(value)) is not None), None)
