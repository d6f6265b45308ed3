"""Server-sent events."""

import json
import re
from collections.abc import Iterable, Iterator

from runtape_sdk.core.data import Json


def json_events(body: bytes) -> Iterator[Json]:
    """The JSON objects in an event stream. An event that was cut short, or is not JSON, is passed over."""
    text = re.sub(r"\r\n?", "\n", body.decode("utf-8-sig", errors="replace"))
    for block in text.split("\n\n"):
        data = "\n".join(line[len("data:") :] for line in block.split("\n") if line.startswith("data:"))
        try:
            event = json.loads(data)
        except (ValueError, RecursionError):
            continue
        if isinstance(event, dict):
            yield event


def encode(events: Iterable[Json], format_name: str) -> bytes:
    """Chat Completions leaves its events unnamed and marks the end. The other formats name each by its type."""
    if format_name == "openai.chat":
        return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, events), "[DONE]")).encode()
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
