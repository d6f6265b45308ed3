"""Export to an OpenTelemetry collector, which RUNTAPE_OTLP turns on."""

from runtape_sdk.capture.exporting import flush

__all__ = ["flush"]
