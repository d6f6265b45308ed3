"""Whether an import takes time in step with the log, from reading it to the stored file and its index.

python benchmarks/importing.py [--turns 500] [--times 4]

Each layout is made up at two lengths and imported in this process. A ratio near --times is linear, and one near its
square is quadratic. The exit code is 1 if a ratio of time or of stored bytes is above --times to the power of 1.4.
"""

import argparse
import gc
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import runtape_sdk as runtape
from runtape_sdk.store.catalog import list_runs
from runtape_sdk.store.imported import import_runs

Json = dict[str, Any]
ASK = "Read the shipping log."
TOOL = {"name": "read", "description": "Read a page.", "parameters": {"type": "object"}}


def page(number: int) -> str:
    return f"Page {number}. " + "The crate left the depot on time. " * 9


def chat_turn(n: int) -> list[Json]:
    call = {"id": f"c{n}", "type": "function", "function": {"name": "read", "arguments": json.dumps({"page": n})}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": f"c{n}", "content": page(n)}]


def chat(turns: int) -> list[Any]:
    """With the same words from the user again and again, which a store that shares messages must not trip on."""
    messages = [each for n in range(turns) for each in ({"role": "user", "content": "Go on."}, *chat_turn(n))]
    return [{"model": "stand-in", "tools": [TOOL], "messages": messages}]


def anthropic(turns: int) -> list[Any]:
    lines: list[Json] = [{"role": "user", "content": ASK}]
    for n in range(turns):
        call = {"type": "tool_use", "id": f"c{n}", "name": "read", "input": {"page": n}}
        result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": page(n)}
        lines += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return lines


def claude_code(turns: int) -> list[Any]:
    return [
        {"type": message["role"], "sessionId": "s", "uuid": f"u{n}", "parentUuid": f"u{n - 1}" if n else None}
        | {"message": message | ({"id": f"m{n}", "model": "stand-in"} if message["role"] == "assistant" else {})}
        for n, message in enumerate(anthropic(turns))
    ]


def gemini(turns: int) -> list[Any]:
    contents: list[Json] = [{"role": "user", "parts": [{"text": ASK}]}]
    for n in range(turns):
        contents.append({"role": "model", "parts": [{"functionCall": {"name": "read", "args": {"page": n}}}]})
        answer = {"name": "read", "response": {"result": page(n)}}
        contents.append({"role": "user", "parts": [{"functionResponse": answer}]})
    return [{"model": "stand-in", "contents": contents}]


def tau2(turns: int) -> list[Any]:
    messages: list[Json] = [{"role": "user", "content": ASK}]
    for n in range(turns):
        call = {"id": f"c{n}", "name": "read", "arguments": {"page": n}}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "id": f"c{n}", "content": page(n)}]
    info = {"agent_info": {"llm": "stand-in"}, "environment_info": {"policy": "Be brief."}}
    return [{"info": info, "simulations": [{"id": "s", "task_id": "1", "messages": messages}]}]


def inspect_ai(turns: int) -> list[Any]:
    pool: list[Json] = [{"role": "user", "content": ASK}]
    events: list[Json] = []
    for n in range(turns):
        call = {"id": f"c{n}", "function": "read", "arguments": {"page": n}}
        said = {"role": "assistant", "content": "", "tool_calls": [call]}
        asked = {"model": "openai/stand-in", "input_refs": [[0, len(pool)]], "tools": [TOOL]}
        events.append({"event": "model", **asked, "output": {"choices": [{"message": said}]}})
        events.append({"event": "tool", **call, "result": page(n)})
        pool += [said, {"role": "tool", "tool_call_id": f"c{n}", "content": page(n)}]
    return [{"version": 2, "samples": [{"id": 1, "epoch": 1, "events": events, "events_data": {"messages": pool}}]}]


def runtape_package(turns: int, api: str = "chat.completions") -> list[Any]:
    """With the API "langchain", the messages are the package's account of them, and each request is rebuilt."""
    events: list[Json] = [{"id": -1, "type": "run_start", "payload": {}}]
    for n in range(turns):
        first = {"messages": [{"role": "user", "content": ASK}], "tools": [TOOL]}
        history = {"base": 2 * n - 2, "messages_append": chat_turn(n - 1)} if n else first
        request = {"api": api, "model": "stand-in"} | history
        events.append({"id": 2 * n, "type": "llm_request", "payload": request})
        raw = {"choices": [{"message": chat_turn(n)[0]}]}
        events.append({"id": 2 * n + 1, "type": "llm_response", "parent": 2 * n, "payload": {"raw": raw}})
    return [*events, {"id": 2 * turns, "type": "run_end", "payload": {}}]


def span(number: int, attributes: Json) -> Json:
    times = {"start_time": 10**9 * (number + 1), "end_time": 10**9 * (number + 1) + 1000}
    return {"name": "call", "context": {"trace_id": 1, "span_id": number + 1}, "attributes": attributes} | times


def responses_chain(turns: int) -> list[Any]:
    """Each request holds only the newest result, and points at the response before it."""
    spans = []
    for n in range(turns):
        result = {"type": "function_call_output", "call_id": f"c{n - 1}", "output": page(n)}
        history = {"previous_response_id": f"resp_{n - 1}", "input": [result]} if n else {"input": ASK}
        request = {"model": "stand-in", "tools": [{"type": "function"} | TOOL]} | history
        call = {"type": "function_call", "id": f"fc_{n}", "call_id": f"c{n}"} | chat_turn(n)[0]["tool_calls"][0][
            "function"
        ]
        response = {"id": f"resp_{n}", "object": "response", "output": [call]}
        exchange = {"input.value": json.dumps(request), "output.value": json.dumps(response)}
        spans.append(span(n, {"openinference.span.kind": "LLM"} | exchange))
    return spans


def any_agent(turns: int) -> list[Any]:
    """Only the first call has its messages on record."""
    spans = []
    for n in range(turns):
        asked = {} if n else {"gen_ai.input.messages": json.dumps([{"role": "user", "content": ASK}])}
        said = {"gen_ai.output": json.dumps([{"tool.name": "read", "tool.args": json.dumps({"page": n})}])}
        model = {"gen_ai.operation.name": "call_llm", "gen_ai.request.model": "stand-in"}
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "read", "gen_ai.output": page(n)}
        spans += [span(2 * n, model | asked | said), span(2 * n + 1, tool)]
    return spans


LAYOUTS: dict[str, Callable[[int], list[Any]]] = {
    "Chat Completions request": chat,
    "Anthropic messages": anthropic,
    "Gemini contents": gemini,
    "Claude Code": claude_code,
    "tau2-bench": tau2,
    "Inspect AI, pooled": inspect_ai,
    "The runtape package": runtape_package,
    "The runtape package, rebuilt": partial(runtape_package, api="langchain"),
    "Spans, previous_response_id": responses_chain,
    "Spans, any-agent": any_agent,
}


def measure(make: Callable[[int], list[Any]], turns: int) -> tuple[float, int, int]:
    """The CPU seconds, the log's bytes and the stored bytes."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RUNTAPE_DIR"] = str(Path(folder, "store"))
        log = Path(folder, "log.jsonl")
        log.write_text("\n".join(map(json.dumps, make(turns))))
        gc.collect()
        started = time.process_time()
        (imported,) = import_runs(runtape.runs(log))
        (listed,) = list_runs(None)
        seconds = time.process_time() - started
        if listed.model_calls != turns:
            raise SystemExit(f"Only {listed.model_calls} of {turns} model calls were stored.")
        return seconds, log.stat().st_size, imported.path.stat().st_size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=500, help="the length of the shorter log")
    parser.add_argument("--times", type=int, default=4, help="how many times as long the other is")
    parser.add_argument("--only", default="", help="a part of a layout's name")
    options = parser.parse_args()
    short, long, worst = options.turns, options.turns * options.times, 0.0
    print(f"| Layout | {short:,} turns | {long:,} turns | Its size | Ratio of time | Ratio of stored bytes |")
    print("|---|---:|---:|---:|---:|---:|")
    for name, make in LAYOUTS.items():
        if options.only.lower() in name.lower():
            measure(make, 2)  # loads the modules
            (few, _, small), (many, size, large) = measure(make, short), measure(make, long)
            print(
                f"| {name} | {few:.2f} s | {many:.2f} s | {size / 1e6:.1f} MB "
                f"| {many / few:.1f} | {large / small:.1f} |"
            )
            worst = max(worst, many / few, large / small)
    return int(worst > options.times**1.4)


if __name__ == "__main__":
    sys.exit(main())
