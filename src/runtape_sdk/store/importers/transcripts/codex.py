"""Runs from Codex CLI's rollouts: one to a session.

A rollout lists the items of the Responses API in order, between events that repeat them for the screen. Older ones
have the bare items, and newer ones wrap each in a line with a type. Neither says where a model call ends, so that is
read from what follows the model's items: a count of tokens, a result, a message to the model, or the end of the turn.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runtape_sdk.core.data import Json
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run
from runtape_sdk.store.documents import Document
from runtape_sdk.store.importers import providers
from runtape_sdk.store.importers.dialects import RESPONSES
from runtape_sdk.store.importers.history import NO_SYSTEM_PROMPT, Bookmark, History
from runtape_sdk.store.importers.steps import digest
from runtape_sdk.store.importers.supplied import Supplied
from runtape_sdk.store.importers.transcripts.lines import (
    HOSTED_TOOLS,
    NO_START,
    UNKNOWN_LINE,
    UNKNOWN_PART,
    LineProblems,
    numbered,
    objects_in,
    time_of,
)
from runtape_sdk.wire.base import field_of, objects, text_of, tokens_in, without, without_nulls

WITHOUT_RUNS = "it is a Codex CLI rollout in which no model replied"

_AGENT = "codex"
_WRAPPED = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_BOOKKEEPING = ("world_state", "token_usage_record", "ghost_snapshot", "inter_agent_communication_metadata")
_TURN_EVENTS = ("task_started", "task_complete", "turn_started", "turn_complete", "turn_aborted")
_ANSWERS = {
    "function_call": "function_call_output",
    "local_shell_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
}
_HOSTED_CALLS = ("web_search_call", "image_generation_call", "tool_search_call")
_SEALED = ("compaction", "compaction_summary")
_ITEMS = ("message", "reasoning", "tool_search_output", "additional_tools", *_ANSWERS, *_ANSWERS.values())
# What Codex itself says in the user's name. It begins no turn.
_CONTEXT = re.compile(
    r"\s*(# AGENTS\.md instructions|<(environment_context|user_instructions|user_shell_command|turn_aborted|skill"
    r"|subagent_notification|recommended_plugins|goal_context|hook_prompt|codex_internal_context|external_\w+)\b)"
)
_METADATA = ("cli_version", "cwd", "originator", "forked_from_id", "parent_thread_id", "agent_role")
_CHARACTERS_IN_A_TOKEN, _LIMIT_SLACK = 4, 1.2  # as Codex reckons when it cuts a result
_ENCRYPTED = "The earlier turns are an encrypted summary, which only OpenAI can read and no search can look into."
_SUMMARY_ONLY = "Only the summary of a compaction is on record, so it follows the user's earlier messages."
_CUT = "A result is longer than Codex's limit, so the model saw it cut short, while reruns get all of it."


def recognises(documents: list[Document]) -> bool:
    return any(
        (line.get("type") in _WRAPPED and isinstance(line.get("payload"), dict))
        or line.get("record_type") == "state"
        or _header_in(line) is not None
        for line in objects_in(documents)
    )


def read(documents: list[Document], path: Path, problems: list[str], supplied: Supplied) -> list[Run]:
    found = LineProblems(problems)
    sessions = [_CodexSession(header, lines, supplied, found) for header, lines in _sessions(numbered(documents))]
    return [each.history.run(path, problems, each.metadata) for each in sessions if each.has_replied]


def _header_in(line: Any) -> Json | None:
    if not isinstance(line, dict):
        return None
    if line.get("type") == "session_meta" and isinstance(line.get("payload"), dict):
        return dict(line["payload"])
    is_bare = {"id", "timestamp", "instructions"} <= line.keys() <= {"id", "timestamp", "instructions", "git", "cwd"}
    return line if is_bare else None


def _sessions(lines: list[Document]) -> Iterator[tuple[Json, list[Document]]]:
    """Each session's header and lines. A fork begins with a copy of its parent's rollout, header and all."""
    header: Json = {}
    own: list[Document] = []
    lineage: set[str] = set()
    for line in lines:
        if (found := _header_in(line.value)) is None:
            own.append(line)
            continue
        if str(found.get("id")) not in lineage:
            if header or own:
                yield header, own
            header, own, lineage = found, [], set()
        lineage |= {str(found.get(key)) for key in ("id", "forked_from_id", "parent_thread_id") if found.get(key)}
    yield header, own


def _item_in(line: Any) -> Json:
    """What a line wraps, or the line itself in the older layout."""
    return field_of(line, "payload", line) if isinstance(line, dict) else {}


def _for_request(item: Json) -> Json:
    """Gives the item as a request holds it.

    Codex stores nothing with the provider, so its items go without their ids, and without its own notes.
    """
    sent = {key: value for key, value in without_nulls(item).items() if key != "id" and not key.startswith("internal_")}
    if isinstance(sent.get("output"), dict) and "content" in sent["output"]:
        sent["output"] = sent["output"]["content"]
    return sent


@dataclass
class _CodexCall:
    """A model call whose end has not been seen yet."""

    started_ns: int | None
    usage: Json | None
    is_batch: bool
    """Whether it was written after it ended, with each result straight after its call, as older versions do."""
    ended_ns: int | None = None
    is_counted: bool = False
    items: list[Json] = field(default_factory=list)
    results: list[tuple[Json, int | None]] = field(default_factory=list)


class _CodexSession:
    def __init__(self, header: Json, lines: list[Document], supplied: Supplied, problems: LineProblems) -> None:
        known = str(header.get("id") or [line.value for line in lines[:3]])
        self.history = History(digest(f"{_AGENT} {known}", 32), _AGENT, RESPONSES, supplied, infer_tools=self._tools)
        self.metadata = without_nulls({"session_id": header.get("id")} | {key: header.get(key) for key in _METADATA})
        self.has_replied = False
        self._problems = problems
        self._answered = {str(_item_in(line).get("call_id")) for _, line in lines if "output" in _item_in(line)}
        self._call: _CodexCall | None = None
        self._early_usage: Json | None = None
        self._total: Any = None
        self._asked_ns: int | None = None
        self._longest_result = float("inf")
        self._failures: dict[str, str] = {}
        self._kinds: dict[str, Json] = {}
        self._turns: list[Bookmark] = []
        self._context_from: Bookmark | None = None
        self._take_header(header)
        for number, line in lines:
            with problems.reading(number, line, self.history):
                if not isinstance(line, dict):  # the call that it follows did not depend on it
                    self._end_call()
                self._read(number, line)
        with problems.reading(lines[-1].line if lines else 1, {}, self.history):
            self._end_call(is_last=True)

    def _take_header(self, header: Json) -> None:
        # A header's `instructions` are the user's own, which the first message repeats.
        instructions = field_of(field_of(header, "base_instructions", Json()), "text", "")
        tools = [tool for _, tool in objects(header.get("dynamic_tools")) if "inputSchema" in tool]
        tools = [without(tool, "inputSchema") | {"parameters": tool["inputSchema"]} for tool in tools]
        settings = {"instructions": instructions or None, "tools": providers.tools_for(RESPONSES, tools) or None}
        self.history.configure(settings | {"store": False})
        if not instructions:
            self.history.approximate(NO_SYSTEM_PROMPT)
        if header.get("history_base"):
            self.history.lack("the start of the conversation, which is in the rollout that this one continues")
        if (provider := header.get("model_provider")) not in (None, "openai"):
            self.history.note(providers.sent_elsewhere(provider))

    def _read(self, number: int, line: Json) -> None:
        kind, item, at_ns = line.get("type"), _item_in(line), time_of(line)
        if line.get("record_type") == "state":
            self._end_call()
        elif kind in _BOOKKEEPING or item.get("type") in _BOOKKEEPING:
            return
        elif kind == "event_msg":
            self._event(item)
        elif kind == "turn_context":
            self._configure(item)
        elif kind == "compacted":
            self._compact(item)
        elif kind == "response_item" or ("payload" not in line and kind not in _WRAPPED):
            self._item(_for_request(item), at_ns, is_bare=item is line)
        else:
            self._end_call()
            self._problems.unknown(number, kind)
            self.history.approximate(UNKNOWN_LINE)
        self.history.agent.setdefault("started_ns", at_ns)

    def _configure(self, context: Json) -> None:
        self._end_call()
        self._early_usage = None
        reasoning = {key: context[key] for key in ("effort", "summary") if context.get(key) not in (None, "none")}
        reasoning |= {"effort": "none"} if context.get("effort") == "none" else {}
        self.history.configure({"model": field_of(context, "model", "") or None, "reasoning": reasoning or None})
        if limit := tokens_in(policy := field_of(context, "truncation_policy", Json()), "limit"):
            unit = _CHARACTERS_IN_A_TOKEN if policy.get("mode") == "tokens" else 1
            self._longest_result = limit * unit * _LIMIT_SLACK

    def _event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "token_count":
            self._count(field_of(event, "info", Json()))
        elif kind in _TURN_EVENTS:
            self._end_call()
            self._early_usage = None
        elif kind == "thread_rolled_back":
            self._end_call()
            if (count := min(int(event["num_turns"]), len(self._turns))) > 0:
                self.history.rewind(self._turns[-count])
                del self._turns[-count:]
                self._context_from = None
        elif kind == "error":
            self._end_call()
            self.history.agent["error"] = field_of(event, "message", "") or "The turn ended with an error."
        elif kind == "exec_command_end" and event.get("exit_code"):
            self._failures[str(event.get("call_id"))] = f"exit code {event['exit_code']}"
        elif kind == "patch_apply_end" and event.get("success") is False:
            self._failures[str(event.get("call_id"))] = field_of(event, "stderr", "") or "The patch was not applied."

    def _count(self, info: Json) -> None:
        """Gives a count of tokens to its call.

        A count is repeated whenever the rate limits are written. Older versions write it before its call.
        """
        total, last = info.get("total_token_usage"), field_of(info, "last_token_usage", Json())
        if total is None or total == self._total:
            return
        self._total, call = total, self._call
        usage: Json = {key: tokens_in(last, key) for key in ("input_tokens", "output_tokens")}
        usage["input_tokens_details"] = {
            "cached_tokens": tokens_in(last, "cached_input_tokens"),
            "cache_write_tokens": tokens_in(last, "cache_write_input_tokens"),
        }
        usage["output_tokens_details"] = {"reasoning_tokens": tokens_in(last, "reasoning_output_tokens")}
        if call and not call.is_counted and not (call.usage and call.results):
            call.usage, call.is_counted = usage if last else None, True
        else:
            self._end_call()
            self._early_usage = usage if last else None

    def _item(self, item: Json, at_ns: int | None, *, is_bare: bool) -> None:
        kind, call = item["type"], self._call
        if not isinstance(kind, str):
            raise TypeError("the item has no type")
        if item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call"):
            if call is None or call.is_counted or (call.results and not (call.is_batch and kind in _ANSWERS)):
                self._end_call()
                self._call = call = _CodexCall(self._asked_ns, self._early_usage, is_bare or bool(self._early_usage))
                self._early_usage = None
            call.items.append(item)
            call.ended_ns = at_ns
            return
        self._asked_ns = at_ns
        if call and kind.endswith("_output"):
            call.results.append((item, at_ns))
        else:
            self._end_call()
            self._give(item, at_ns)

    def _give(self, item: Json, at_ns: int | None) -> None:
        """Adds an item that the model was given, and keeps the place where each turn begins, for a rollback."""
        here, role = self.history.bookmark(), item.get("role")
        if role == "user" and not _is_context(item):
            self._turns.append((self._turns and self._context_from) or here)
            self._context_from = None
            self.history.agent.setdefault("given", {"prompt": text_of(item.get("content"))})
        else:
            self._context_from = (self._context_from or here) if role in ("user", "developer") else None
        self._inspect(item)
        self.history.add(item, at_ns)

    def _inspect(self, item: Json) -> None:
        kind = item["type"]
        if kind in _HOSTED_CALLS and item.get("execution") != "client":
            self.history.approximate(HOSTED_TOOLS)
        elif kind in _SEALED:
            self.history.approximate(_ENCRYPTED)
        elif kind not in (*_ITEMS, *_HOSTED_CALLS):
            self.history.approximate(UNKNOWN_PART.format(kind=kind))
        elif len(text_of(item.get("output"))) > self._longest_result:
            self.history.approximate(_CUT)

    def _end_call(self, missing: Sequence[str] = (), *, is_last: bool = False) -> None:
        call, self._call, history = self._call, None, self.history
        if call is None:
            return
        if not history.bookmark().length:
            history.lack(NO_START)
        history.reply(call.items, usage=call.usage, started_ns=call.started_ns, ended_ns=call.ended_ns, missing=missing)
        self.has_replied, self._context_from = True, None
        history.agent |= {"result": _said_in(call.items) or None, "error": None}
        for item, at_ns in call.results:
            self._give(item, at_ns)
        for item in call.items:
            self._inspect(item)
            if item["type"] in _ANSWERS:
                call_id = str(item.get("call_id"))
                self._kinds[str(item.get("name", "local_shell"))] = item
                history.tool(call_id, error=self._failures.pop(call_id, None), finished=call_id in self._answered)
                if call_id not in self._answered and not is_last:  # Codex fills such a gap before each request
                    history.add({"type": _ANSWERS[item["type"]], "call_id": call_id, "output": "aborted"})

    def _compact(self, about: Json) -> None:
        summary = field_of(about, "message", "")
        said = _said_in(self._call.items) if self._call else ""
        self._end_call(["the request for a summary, which Codex does not log"] if said and said in summary else [])
        if isinstance(about.get("replacement_history"), list):
            items = [_for_request(item) for item in about["replacement_history"] if item["type"] not in _BOOKKEEPING]
        else:
            now = self.history.bookmark()
            items = [item for item in now.messages[: now.length] if item.get("role") in ("user", "developer")]
            items.append({"type": "message", "role": "user", "content": [{"type": "input_text", "text": summary}]})
            self.history.approximate(_SUMMARY_ONLY)
        self.history.replace([])
        self._turns, self._context_from = [], None
        for item in items:
            self._give(item, None)

    def _tools(self, calls: Sequence[ToolCall]) -> list[Json]:
        """Bare definitions, each of the kind that its calls show."""
        tools: list[Json] = []
        namespaces: dict[str, list[Json]] = {}
        for function in providers.tools_implied_by(calls):
            item = self._kinds.get(function["name"], {})
            tool = {"type": "function", "strict": False} | function  # strict would make every argument required
            if item.get("type") == "custom_tool_call":
                tool = {"type": "custom", "name": function["name"]}
            elif item.get("type") == "local_shell_call":
                tool = {"type": "local_shell"}
            (namespaces.setdefault(str(item["namespace"]), []) if item.get("namespace") else tools).append(tool)
        return tools + [
            {"type": "namespace", "name": name, "description": name, "tools": held} for name, held in namespaces.items()
        ]


def _is_context(message: Json) -> bool:
    return any(_CONTEXT.match(field_of(part, "text", "")) for _, part in objects(message.get("content")))


def _said_in(items: list[Json]) -> str:
    return next((text_of(item.get("content")) for item in reversed(items) if item.get("role") == "assistant"), "")
