"""What must hold of each parser on any bytes. `benchmarks/fuzz.py` searches for inputs on which it does not."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import runtape_sdk as runtape
from runtape_sdk.core.interventions import Remove
from runtape_sdk.wire.context import Context
from runtape_sdk.wire.formats import all_formats
from runtape_sdk.wire.framing import aws_frame, json_objects
from runtape_sdk.wire.logprobs import tokens_of
from runtape_sdk.wire.openai_chat import OPENAI_CHAT


def streams(data):
    """Each format makes a response of any stream, and that response can be read and stored."""
    lines = data.splitlines()
    frames = b"".join(aws_frame(kind[:40], payload) for kind, payload in _named_payloads(lines))
    bodies = [data, b"".join(b"data: %b\n\n" % line for line in lines), b"[%b]" % b",".join(lines), frames]
    for wire in (wire for wire in all_formats() if type(wire).__module__.startswith("runtape_sdk.")):
        for body in bodies:
            response, _ = wire.assemble(wire.read_stream(body))
            json.dumps(response)
            usage = wire.usage(response)
            assert usage is None or usage.tokens >= 0
            wire.identity(response)
            tokens_of(wire, response)
            for reply in wire.replies(response):
                str(reply)


def _named_payloads(lines):
    """Lines such as `{"messageStop": {...}}`, since a fuzzer would never find a frame's checksums."""
    return ((kind, payload) for event in json_objects(lines) for kind, payload in event.items())


def files(data):
    """A file loads or is refused in words. Each of its steps can be read, and a replay of it starts or is refused."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log"
        path.write_bytes(data)
        try:
            runs = runtape.runs(path)
        except runtape.RuntapeError:
            return
        assert runs
        for run in runs:
            str(run)
            json.dumps(run.metadata)
            for step in run.steps:
                json.dumps([step.arguments, step.result])
                assert step.kind != "model" or step.missing or not step.finished or isinstance(step.arguments, dict)
                with suppress(runtape.RuntapeError):
                    point = runtape.replay(step)
                    assert all(isinstance(piece.text, str) for piece in point.pieces)


def pieces(data):
    """Any text divides into pieces, each of which can be removed, and JSON stays JSON."""
    text = data.decode(errors="surrogateescape")
    request = {"messages": [{"role": "user", "content": text}]}
    context = Context(OPENAI_CHAT, request)
    assert context.edit([]) == request
    for node in list(context.nodes())[:40]:
        context.piece(node)
        left = context.edit([Remove(pieces=[context.id_of(node)])])["messages"][0]["content"]
        assert (left.strip() and left != text) or text.strip() in ("(empty)", "{}", "[]")
        if _is_json(text) and node is not context.roots[0]:
            assert _is_json(left) or left == "(empty)"


def _is_json(text):
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


TARGETS = {"streams": streams, "files": files, "pieces": pieces}
