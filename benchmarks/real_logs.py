"""Whether real logs load with the numbers of model and tool calls that they show themselves.

python benchmarks/real_logs.py --data DIR [--second-set] [--list]

DIR holds public logs, such as `replaydata/agents/` of ingo-eichhorst/Irrlicht at 344d00e3, whose folders are named for
the agent that wrote them. The counters here share no code with the importers, and read other evidence where a log has
some. The exit code is 1 if any file is misread, or refused without the name of its format.

The second set is from repositories that were not in view when the importers were written. SECOND_SET names them.
Equal counts do not show that a request was rebuilt rightly.
"""

import argparse
import json
import logging
import os
import re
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


def claude_session(path: Path) -> Calls:
    """With the subagents in the session's own folder, and those beside it that it names."""
    if path.name.startswith("agent-"):
        return claude_code(path)
    results = (line.get("toolUseResult") for line in lines_in(path))
    named = {path.with_name(f"agent-{each.get('agentId')}.jsonl") for each in results if isinstance(each, dict)}
    files = {path, *filter(Path.exists, named), *path.with_suffix("").rglob("agent-*.jsonl")}
    return Calls(*map(sum, zip(*map(claude_code, files), strict=True)))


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


def chat_list(path: Path) -> Calls:
    log = json.loads(path.read_bytes())
    roles = Counter(message["role"] for message in (log if isinstance(log, list) else log["traj"]))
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


def tau2_unpriced(path: Path) -> Calls:
    """For results that may have no costs. The greeting and a task's scripted history are no calls."""
    results = json.loads(path.read_bytes())
    states = {task["id"]: task.get("initial_state") or {} for task in results["tasks"]}
    said = []
    for each in results["simulations"]:
        scripted = len(states[each["task_id"]].get("message_history") or ()) or 1
        said += [message for message in each["messages"][scripted:] if message["role"] == "assistant"]
    return Calls(len(said), sum(len(each.get("tool_calls") or ()) for each in said))


def langfuse(path: Path) -> Calls:
    """A call is a generation with none directly in it. A tool may be marked by its tracer's attribute alone."""
    rows = json.loads(path.read_bytes())["observations"]
    generations = [row for row in rows if row["type"] == "GENERATION"]
    outer = {row["parentObservationId"] for row in generations}
    marked = re.compile(r"openinference\.span\.kind\W+TOOL")
    tools = [row for row in rows if row["type"] == "TOOL" or marked.search(str(row.get("metadata")))]
    return Calls(sum(row["id"] not in outer for row in generations), len(tools))


def langsmith(path: Path) -> Calls:
    kinds = Counter(line.get("run_type") for line in lines_in(path))
    return Calls(kinds["llm"], kinds["tool"])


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
SECOND_SET = {
    # iansherr/claude-code-log (test/test_data/), codemie-ai/codemie-code and ConfabulousDev/confab-web
    "claude-projects": Source("Claude Code", claude_session, ("*.jsonl",)),
    # madshn/localpush, codemie-ai/codemie-code and AcidicSoil/codex-session-viewer
    "codex-sessions": Source("Codex", codex, ("*.jsonl",)),
    # meridianlabs-ai/inspect_scout and evaleval/every_eval_ever
    "inspect-logs": Source("Inspect AI", inspect_ai, ("*.json", "*.eval")),
    # yoheinakajima/activegraph-tau2-bench, jitrc/tau2-enhanced, and ToolOrchestra's submission to tau2-bench
    "tau2-results": Source("tau2-bench", tau2_unpriced, ("*.json",)),
    "langfuse": Source("Langfuse", langfuse, ("*.json",)),  # langfuse/langfuse, the folders framework-traces/
    "langsmith": Source("LangSmith", langsmith, ("*.jsonl",)),  # langchain-ai/skills-benchmarks
    "chat": Source("Message lists", chat_list, ("*.json",)),  # SWE-agent/mini-swe-agent and TransluceAI/docent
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
    parser.add_argument("--second-set", action="store_true", help="read the folders of the second set")
    options = parser.parse_args()
    sources = SECOND_SET if options.second_set else SOURCES
    logging.disable(logging.WARNING)
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    size, started = 0, time.process_time()
    for path in sorted(options.data.resolve().rglob("*")):
        source = next((sources[part] for part in path.parts[-2::-1] if part in sources), None)
        is_log = path.suffix != ".golden" and path.is_file() and (path.stat().st_size or not options.second_set)
        if source and is_log and any(map(path.match, source.patterns)):
            outcome, why = judge(path, source, rows[source.name])
            rows[source.name].update(["files", outcome])
            size += path.stat().st_size
            if outcome in OUTCOMES[1 if options.list else 2 :]:
                print(f"{outcome}: {path}: {why}")
    if not rows:
        parser.error(f"{options.data} has no logs in a folder named {', '.join(sources)}")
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
