"""What typed values add to recording, and what an offline replay takes, as ratios of CPU time.

python benchmarks/resume_speed.py
"""

import dataclasses
import json
import os
import tempfile
import time
from decimal import Decimal
from unittest import mock

import httpx2
import openai

import runtape_sdk as runtape
from runtape_sdk.core.values import plain
from runtape_sdk.testing import call_reply, text_reply

TURNS = 30


@dataclasses.dataclass
class Row:
    number: int
    price: Decimal


RESULTS = {
    "text": "A line of a document. " * 100,
    "json_rows": [{"number": i, "price": "1.10"} for i in range(50)],
    "typed_rows": [Row(i, Decimal("1.10")) for i in range(50)],
}


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def ratio(one, other, repeats):
    times = [(seconds(one), seconds(other)) for _ in range(repeats)]
    return round(min(first for first, _ in times) / min(second for _, second in times), 2)


def recording_ratio(result):
    fetch = runtape.tool("fetch")(lambda: result)
    agent = runtape.trace(lambda: [len(fetch()) for _ in range(50)])

    def without_shapes():
        with mock.patch("runtape_sdk.capture.recording.typed", lambda value: (plain(value), None)):
            agent()

    return ratio(agent, without_shapes, 9)


def replay_ratio():
    def stand_in(request):
        turn = len(json.loads(request.content)["messages"]) // 2
        message = call_reply("page", number=turn) if turn < TURNS else text_reply("Done.")
        return httpx2.Response(200, json={"choices": [{"index": 0, "message": message}]})

    http = httpx2.Client(transport=httpx2.MockTransport(stand_in))
    chat = openai.OpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=http).chat.completions
    page = runtape.tool("page")(lambda number: RESULTS["text"])

    @runtape.trace
    def agent():
        messages = [{"role": "user", "content": "Read."}]
        while (reply := chat.create(model="stand-in", messages=messages).choices[0].message).tool_calls:
            call = reply.tool_calls[0]
            result = page(**json.loads(call.function.arguments))
            messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": result}]

    agent()
    point = runtape.replay(runtape.load())
    return ratio(lambda: point.resume(agent, live=False), agent, 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RUNTAPE_DIR"] = folder
        with_shapes = {name: recording_ratio(result) for name, result in RESULTS.items()}
        print(json.dumps({"tool_step_with_types_over_without": with_shapes, "replay_over_recording": replay_ratio()}))
