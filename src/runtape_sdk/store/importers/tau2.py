"""Runs from the results of tau2-bench: one run to a simulation, as its agent saw it."""

import json
from pathlib import Path
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.reply import Usage
from runtape_sdk.core.run import Run, RunLabel
from runtape_sdk.store.documents import Document, lines_of
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.dialects import CHAT, as_chat, as_message
from runtape_sdk.store.importers.history import NO_SYSTEM_PROMPT, PART_OF_SYSTEM_PROMPT, History
from runtape_sdk.store.importers.steps import digest, runs_of_file
from runtape_sdk.store.importers.supplied import Supplied
from runtape_sdk.store.importers.times import as_datetime, logged_time
from runtape_sdk.store.native import MALFORMED
from runtape_sdk.store.text import Damaged
from runtape_sdk.wire.base import field_of, objects, tokens_in, without

WITHOUT_RUNS = "these tau2-bench results hold no simulation in which the agent replied"
_ROLES = ("system", "user", "assistant", "tool")
_ALONE = "llm_agent_solo"


def recognises(documents: list[Document]) -> bool:
    return any(_is_results(value) or _is_simulation(value) for _, value in lines_of(documents))


def _is_results(value: Any) -> bool:
    about = field_of(value, "info", {}) if isinstance(value, dict) else {}
    return "agent_info" in about and "environment_info" in about


def _is_simulation(value: Any) -> bool:
    return isinstance(value, dict) and {"task_id", "termination_reason", "start_time"} <= value.keys()


def read(documents: list[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    runs = []
    for line, value in lines_of(documents):
        results = value if _is_results(value) else {"simulations": [value]} if _is_simulation(value) else None
        if results is None:
            problems += [] if isinstance(value, Damaged) else [f"line {line} holds no tau2-bench simulation"]
            continue
        if results.get("simulation_index") and not results.get("simulations"):
            problems.append("these tau2-bench results keep their simulations apart. Import the `simulations` folder")
        tasks = {str(task.get("id")): task for _, task in objects(results.get("tasks"))}
        for number, simulation in enumerate(field_of(results, "simulations", []), 1):
            if isinstance(simulation, Damaged):
                continue
            try:
                if simulation.get("ticks") and not simulation.get("messages"):
                    problems.append(f"tau2-bench simulation {number} is a voice call, which is not read")
                    continue
                task = tasks.get(str(simulation.get("task_id")), {})
                runs.append(_Simulation(simulation, field_of(results, "info", {}), task, supplied).run(path))
            except MALFORMED as error:
                problems.append(f"simulation {number} is damaged ({type(error).__name__}: {error})")
    return runs_of_file(runs, problems)


class _Simulation:
    def __init__(self, simulation: Json, info: Json, task: Json, supplied: Supplied) -> None:
        self.simulation, self.info, self.problems = simulation, info, list[str]()
        self.users_calls: list[Json] = []
        agent, environment = field_of(info, "agent_info", {}), field_of(info, "environment_info", {})
        self.wire, model, notes = providers.route_of(str(agent.get("llm") or ""))
        self.wire = providers.route_of(supplied.model)[0] if supplied.model else self.wire
        run_id = digest(json.dumps([simulation.get(key) for key in ("id", "task_id", "messages")], sort_keys=True), 32)
        name = f"{environment.get('domain_name') or 'tau2'} task {simulation.get('task_id')}"
        self.history = history = History(run_id, name, self.wire, supplied, infer_tools=True)
        history.configure(providers.settings_for(self.wire, field_of(agent, "llm_args", {}) | {"model": model or None}))
        tools = [
            {"name": name, "description": tool.get("doc"), "parameters": tool.get("params")}
            for name, tool in field_of(environment, "tool_defs", {}).items()
        ]
        history.configure({"tools": providers.tools_for(self.wire, tools) or None})
        for note in notes:
            history.note(note)

        # The benchmark's code puts a few lines of its own around these, which the results do not hold.
        known = [simulation.get("policy") or environment.get("policy")]
        if agent.get("implementation") == _ALONE:
            known.append(task.get("ticket"))
            history.configure({"tool_choice": "required" if self.wire == CHAT else {"type": "any"}})
        system = "\n\n".join(text for text in known if text and isinstance(text, str))
        history.approximate(PART_OF_SYSTEM_PROMPT if system else NO_SYSTEM_PROMPT)
        if system and self.wire == CHAT:
            history.replace([{"role": "system", "content": system}])
        elif system:
            history.configure({"system": system})

    def run(self, path: Path) -> Run:
        simulation, messages = self.simulation, list(map(as_message, self.simulation["messages"]))
        # A scripted message, such as the greeting, has no usage. In results without any, only the greeting is known.
        has_usage = any(
            message.get("role") == "assistant" and _is_generated(message) for _, message in objects(messages)
        )
        for place, message in enumerate(messages):
            if message is None or message.get("role") not in _ROLES:
                self.problems.append(f"message {place + 1} of {self.history.name} is not one of tau2-bench's")
                self.history.lack(f"message {place + 1}, which is damaged")
                continue
            is_reply = _is_generated(message) if has_usage else bool(place or message.get("tool_calls"))
            for each in message.get("tool_messages") or [message]:
                self._take(each, is_reply)
        ended = logged_time(simulation.get("end_time"), self.problems)
        started = logged_time(simulation.get("start_time"), self.problems)
        self.history.agent |= {"started_ns": started or 0, "ended_ns": ended}
        reward = field_of(simulation, "reward_info", {}).get("reward")
        metadata = without(simulation, "messages", "ticks", "policy") | {"reward": reward}
        metadata |= {"domain": field_of(self.info, "environment_info", {}).get("domain_name")}
        metadata |= {"user_tool_calls": self.users_calls} if self.users_calls else {}
        labels = []
        if reward is not None:
            reward = float(reward)
            labels = [RunLabel(passed=reward >= 1 - 1e-6, note=f"reward {reward:g}", time=as_datetime(ended or 0))]
        return self.history.run(path, self.problems, metadata, labels=labels)

    def _take(self, message: Json, is_reply: bool) -> None:
        role, at = message["role"], logged_time(message.get("timestamp"), self.problems)
        if message.get("requestor") == "user" or (role == "user" and message.get("tool_calls")):
            # The simulated user works its own tools, and the agent sees neither the calls nor their results.
            self.users_calls.append({k: message[k] for k in ("id", "content", "tool_calls") if message.get(k)})
            return
        fields = {key: message.get(key) for key in ("role", "content", "tool_calls")}
        (chat,) = as_chat([fields | {"tool_call_id": message.get("id")}])
        if role != "assistant" or not is_reply:
            self.history.add(providers.message_for(self.wire, chat), at)
            if role == "tool" and message.get("error"):
                self.history.tool(message.get("id"), error=chat["content"])
            return
        raw, counts = field_of(message, "raw_data", {}), field_of(message, "usage", {})
        choice = next((each for _, each in objects(raw.get("choices"))), raw)
        finish = field_of(choice, "finish_reason", "") or field_of(choice, "stop_reason", "") or None
        usage = Usage(
            input_tokens=tokens_in(counts, "prompt_tokens"), output_tokens=tokens_in(counts, "completion_tokens")
        )
        # The reasoning is part of the response alone: the benchmark does not send it back.
        reasoning = {
            key: field_of(choice, "message", choice).get(key) for key in ("reasoning_content", "thinking_blocks")
        }
        (reasoned,) = as_chat([chat | reasoning])
        response = providers.response_for(self.wire, reasoned, finish, usage if counts else None)
        self.history.reply([providers.message_for(self.wire, chat)], response=response, ended_ns=at)


def _is_generated(message: Json) -> bool:
    return bool(message.get("usage") or message.get("raw_data"))
