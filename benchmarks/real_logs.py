"""Whether real logs load with the numbers of model and tool calls that they show themselves.

python benchmarks/real_logs.py --data DIR [--list]

DIR holds public logs, such as `replaydata/agents/` of ingo-eichhorst/Irrlicht at 344d00e3, whose folders are named for
the agent that wrote them. The counters here share no code with the importers, and read other evidence where a log has
some. The exit code is 1 if any file is misread, or refused without the name of its format.
"""

import argparse
import json
import logging
import os
import sys
import tempfile
import time
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import runtape_sdk as runtape

OUTCOMES = ("right counts", "refused by name", "misread", "refused, no name")


class Calls(NamedTuple):
    model: int
    tool: int


def lines_in(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]


def claude_code(path: Path) -> Calls:
    """A call is a message id that a model answered with."""
    said = [line["message"] for line in lines_in(path) if line["type"] == "assistant"]
    said = [message for message in said if message["model"] != "<synthetic>"]
    asked = {block["id"] for message in said for block in message["content"] if block["type"] == "tool_use"}
    return Calls(len({message["id"] for message in said}), len(asked))


def codex(path: Path) -> Calls:
    """A call is a stretch of the model's own items, which any other item or the end of a turn ends."""
    model = tool = 0
    speaking = False
    for line in lines_in(path):
        item = line.get("payload", line)
        kind = item.get("type", "")
        if item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call"):
            model, speaking = model + (not speaking), True
            tool += "call_id" in item
        elif kind in ("message", "task_complete", "turn_aborted") or kind.endswith("_output"):
            speaking = False
    return Calls(model, tool)


def gemini_cli(path: Path) -> Calls:
    """A message is written again, under the same id, when its tools have run."""
    said = {line["id"]: line for line in lines_in(path) if line.get("type") == "gemini"}
    return Calls(len(said), sum(len(message.get("toolCalls", ())) for message in said.values()))


def chat(path: Path) -> Calls:
    roles = Counter(line["role"] for line in lines_in(path))
    return Calls(roles["assistant"], roles["tool"])


def inspect_ai(path: Path) -> Calls:
    """A call is an event, whether the agent's or a scorer's."""
    if path.suffix == ".eval":
        with zipfile.ZipFile(path) as archive:
            samples = [json.loads(archive.read(name)) for name in archive.namelist() if name.startswith("samples/")]
    else:
        samples = json.loads(path.read_bytes()).get("samples") or []
    events = (sample.get("transcript", sample).get("events", ()) for sample in samples)
    kinds = Counter(event["event"] for each in events for event in each)
    return Calls(kinds["model"], kinds["tool"])


def tau2(path: Path) -> Calls:
    """A call is a message of the agent's that cost something, which its greeting does not."""
    simulations = json.loads(path.read_bytes())["simulations"]
    said = [message for each in simulations for message in each["messages"] if message["role"] == "assistant"]
    return Calls(sum(bool(each["cost"]) for each in said), sum(len(each["tool_calls"] or ()) for each in said))


def objects_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(item)


def attribute_values(value: Any, key: str) -> list[Any]:
    """Every value of an attribute, in OTLP's form or in Jaeger's."""
    found = [each["value"] for each in objects_in(value) if each.get("key") == key]
    return [next(iter(each.values())) if isinstance(each, dict) else each for each in found]


def agent_prism(path: Path) -> Calls:
    """In Langfuse, a call is an observation with a model. In OTLP, each instrumentation sees a call once at most."""
    log = json.loads(path.read_bytes())
    if isinstance(log, dict):
        rows = log["observations"]
        return Calls(sum(bool(row["model"]) for row in rows), sum(row["type"] == "TOOL" for row in rows))
    kinds: dict[str, Counter[str]] = defaultdict(Counter)
    for scope in (each for each in objects_in(log) if "spans" in each):
        kinds[scope["scope"]["name"]].update(attribute_values(scope, "openinference.span.kind"))
    return Calls(*(max(each[kind] for each in kinds.values()) for kind in ("LLM", "TOOL")))


def agentevals(path: Path) -> Calls:
    """A model call is an HTTP request to the provider, and a tool call is an id."""
    log = json.loads(path.read_bytes())
    requests = [url for url in attribute_values(log, "http.url") if url.endswith("/chat/completions")]
    return Calls(len(requests), len(set(attribute_values(log, "gen_ai.tool.call.id"))))


def any_agent(path: Path) -> Calls:
    operations = Counter(span["name"].split()[0] for span in json.loads(path.read_bytes())["spans"])
    return Calls(operations["call_llm"], operations["execute_tool"])


class Source(NamedTuple):
    name: str
    """What a refusal must call the format."""
    count: Callable[[Path], Calls] | None = None
    """Without a counter, a file that loads is taken as misread."""
    patterns: tuple[str, ...] = ("transcript.*", "agent-*.jsonl", "rollout-*.jsonl")


# By the name of a folder on the file's path.
SOURCES = {
    "claudecode": Source("Claude Code", claude_code),
    "codex": Source("Codex", codex),
    "gemini-cli": Source("Gemini CLI", gemini_cli),
    "hermes": Source("Hermes", chat),
    "mistral-vibe": Source("Mistral Vibe", chat),
    "inspect": Source("Inspect AI", inspect_ai, ("*.json", "*.eval")),
    "tau2": Source("tau2-bench", tau2, ("*trials.json",)),
    "prism": Source("Langfuse and OTLP", agent_prism, ("*.json",)),  # evilmartians/agent-prism, packages/*/src/data/
    "agentevals": Source("Google ADK", agentevals, ("*.json",)),  # agentevals-dev/agentevals, samples/
    "traces": Source("any-agent", any_agent, ("*_trace.json",)),  # mozilla-ai/any-agent, tests/assets/
    "aider": Source("Aider"),
    "antigravity": Source("Antigravity"),
    "copilot": Source("Copilot CLI"),
    "kiro-cli": Source("Kiro CLI"),
    "opencode": Source("OpenCode"),
    "pi": Source("Pi coding agent"),
}


def judge(path: Path, source: Source, totals: Counter[str]) -> tuple[str, str]:
    """The outcome for one file, and its reason."""
    shown = source.count(path) if source.count else None
    try:
        steps = [step for run in runtape.runs(path) for step in run.steps]
    except runtape.RuntapeError as error:
        totals["refused with calls"] += bool(shown and shown.model)
        named = source.name in str(error).replace(str(path), "").partition("Known formats")[0]
        return OUTCOMES[1 if named else 3], str(error)
    asked = [step for step in steps if step.kind == "model"]
    loaded = Calls(len(asked), sum(step.kind == "tool" for step in steps))
    totals.update({"model calls": loaded.model, "tool calls": loaded.tool})
    totals["replayable"] += sum(not step.missing for step in asked)
    is_right = loaded == shown and all(step.name for step in steps)
    return OUTCOMES[0 if is_right else 2], f"the file shows {shown}, and {loaded} loaded"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of real logs")
    parser.add_argument("--list", action="store_true", help="also name each file that is refused by name")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    size, started = 0, time.process_time()
    for path in sorted(options.data.resolve().rglob("*")):
        source = next((SOURCES[part] for part in path.parts[-2::-1] if part in SOURCES), None)
        if source and path.suffix != ".golden" and path.is_file() and any(map(path.match, source.patterns)):
            outcome, why = judge(path, source, rows[source.name])
            rows[source.name].update(["files", outcome])
            size += path.stat().st_size
            if outcome in OUTCOMES[1 if options.list else 2 :]:
                print(f"{outcome}: {path}: {why}")
    if not rows:
        parser.error(f"{options.data} has no logs in a folder named {', '.join(SOURCES)}")
    rows["All"] = total = sum(rows.values(), Counter[str]())
    columns = ("files", *OUTCOMES, "model calls", "replayable", "tool calls")
    print(f"| Log | {' | '.join(column.capitalize() for column in columns)} |\n|---|{'---:|' * len(columns)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{row[column]:,}' for column in columns)} |")
    print(f"\nRefused, though a counter finds model calls in them: {total['refused with calls']} files.")
    print(f"{size / 1e6:.1f} MB in {time.process_time() - started:.1f} s of CPU time, counters included.")
    return int(bool(total[OUTCOMES[2]] or total[OUTCOMES[3]]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as store:
        os.environ["RUNTAPE_DIR"] = store
        sys.exit(main())
