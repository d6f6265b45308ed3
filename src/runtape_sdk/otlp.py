"""Export to an OpenTelemetry collector, which `RUNTAPE_OTLP` turns on.

The variable holds the collector's address, or 1 for the one in `OTEL_EXPORTER_OTLP_ENDPOINT`. The exporter's other
variables apply, such as `OTEL_EXPORTER_OTLP_HEADERS` and `OTEL_SERVICE_NAME`. The protocol is OTLP over HTTP, in
protobuf. A run is sent when it ends, on a background thread, so a slow or absent collector does not hold up the agent.
A failure is logged once, and at exit the process waits up to 5 seconds. Reruns, labels and a checkpointer's state are
not sent.

The spans are `invoke_agent`, `chat` and `execute_tool`, with the run's own ids. Each `chat` span has its whole history
in `gen_ai.input.messages`. An export imports again, with its settings and endpoint, but without reasoning, the items
of OpenAI's hosted tools, and marks such as `cache_control` and `is_error`. A Gemini, Converse or Ollama call comes back
as Chat Completions, without its endpoint, and of its attachments only images keep their data.
"""

from runtape_sdk.capture.exporting import flush

__all__ = ["flush"]
