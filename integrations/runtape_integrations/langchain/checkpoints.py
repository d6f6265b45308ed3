"""Records the checkpoint at which a run finds a LangGraph thread. A replay goes on from it in a saver of its own."""

from collections import defaultdict
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Send

from runtape_integrations.memory import TapedMemory
from runtape_integrations.values import Arguments, Json
from runtape_sdk.integrations import ActiveRun

_SEND = "runtape.send"
_UPKEEP = ("prune", "copy_thread", "delete_for_runs")
_ABSENT = "The checkpointer's thread is not on the tape, so the replay began it empty."
_LISTED = "The thread's earlier checkpoints are not on the tape, so the agent's listing began at this turn."


class Checkpoints(TapedMemory):
    in_tools = True  # a graph that a tool calls is lent its parent's checkpointer

    def __init__(self, memory: Any, number: int) -> None:
        super().__init__(memory, number)
        self._own: Any = InMemorySaver(serde=memory.serde)
        self._met: set[str] = set()
        """The keys of the checkpoints that the run has read or written. A thread's latest has a key of its own."""
        self._found: set[str] = set()
        """Those that were there before the run."""
        self._deltas: dict[str, Json] = {}

    def _key(self, config: Any, checkpoint_id: str | None = None) -> str:
        """Without an id it names the latest checkpoint of the config's thread and namespace."""
        given = config["configurable"]
        parts = (given.get("thread_id"), given.get("checkpoint_ns") or "", checkpoint_id or "")
        # Not a space, after which redaction would take a phone number for the rest of a longer one.
        return f"langgraph checkpoint {self.number}|" + "|".join(map(str, parts))

    def _is_first_read(self, config: Any) -> str | None:
        key = self._key(config, config["configurable"].get("checkpoint_id"))
        is_first = key not in self._met
        self._met.add(key)
        return key if is_first else None

    def _note_put(self, config: Any, checkpoint_id: str) -> None:
        self._met |= {self._key(config), self._key(config, checkpoint_id)}

    def heard(self, run: ActiveRun, method: str, args: Arguments, kwargs: Json, result: Any) -> Any:
        config: Any = args[0] if args else kwargs.get("config")
        if method == "put":
            self._note_put(config, (args[1] if len(args) > 1 else kwargs["checkpoint"])["id"])
        elif method == "get_tuple" and (key := self._is_first_read(config)):
            run.keep(key, result and _stored(result))
            if result:
                self._met.add(own := self._key(config, result.checkpoint["id"]))
                self._found.add(own)
        elif method in ("get_transcript", "get_delta_channel_history"):
            # These complete a checkpoint whose channels are stored as changes.
            key = self._key(config, config["configurable"].get("checkpoint_id"))
            is_transcript = method == "get_transcript"
            part = f"{key} {kwargs['ref'].transcript_id if is_transcript else 'deltas'}"
            if key in self._found and part not in self._met:
                self._met.add(part)
                run.keep(part, [entry.value for entry in result.entries] if is_transcript else dict(result))
        return result

    def answer(self, run: ActiveRun, method: str, args: Arguments, kwargs: Json) -> tuple[Any] | None:
        config = args[0] if args else kwargs.get("config")
        if method == "with_allowlist":  # it makes a copy, which has the name that the saver has just been given
            return None
        if method in _UPKEEP:
            return (None,)
        if method == "put":
            self._note_put(config, (args[1] if len(args) > 1 else kwargs["checkpoint"])["id"])
        elif method in ("get_tuple", "list") and config and (key := self._is_first_read(config)):
            is_subgraph = config["configurable"].get("checkpoint_ns")  # its name is new in each run
            if (found := run.recall(key, None if is_subgraph else _ABSENT)) and found[0]:
                self._seed(run, config, found[0])
        result = getattr(self._own, method)(*args, **kwargs)
        if method == "list":
            run.recall(f"langgraph listing {self.number}", _LISTED if self._found else None)
            return (iter(list(result)),)
        if method == "get_delta_channel_history":
            before = self._deltas.get(self._key(config), {})
            for channel, since in result.items():
                if "seed" not in since and channel in before:
                    result[channel] = before[channel] | {"writes": [*before[channel]["writes"], *since["writes"]]}
        return (result,)

    def _seed(self, run: ActiveRun, config: Any, stored: Json) -> None:
        checkpoint, given = stored["checkpoint"], config["configurable"]
        self._met.add(key := self._key(config, checkpoint["id"]))
        self._found.add(key)
        if deltas := run.recall(f"{key} deltas"):
            self._deltas[self._key(config)] = deltas[0]
        for channel, value in checkpoint["channel_values"].items():
            entries = run.recall(f"{key} {value.transcript_id}") if hasattr(value, "transcript_id") else None
            checkpoint["channel_values"][channel] = entries[0] if entries else _with_sends(value)
        _change_versions(checkpoint, lambda rank: f"{rank:032}.{checkpoint['id']}")
        thread = {"thread_id": given["thread_id"], "checkpoint_ns": given.get("checkpoint_ns") or ""}
        parent = {"configurable": thread | {"checkpoint_id": stored["parent"]}}
        saved = self._own.put(parent, checkpoint, stored["metadata"], checkpoint["channel_versions"])
        by_task: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
        for task, channel, value in stored["writes"]:
            by_task[task].append((channel, _with_sends(value)))
        for position, (task, writes) in enumerate(by_task.items()):
            self._own.put_writes(saved, writes, task, f"{position:06}")


def _stored(saved: Any) -> Json:
    """Each saver writes versions in its own way, and only their order matters, so they are stored as ranks."""
    values = {channel: _without_sends(value) for channel, value in saved.checkpoint["channel_values"].items()}
    checkpoint = saved.checkpoint | {"channel_values": values}
    maps = (checkpoint["channel_versions"], *checkpoint["versions_seen"].values())
    ranks = {version: rank for rank, version in enumerate(sorted({v for each in maps for v in each.values()}), 1)}
    _change_versions(checkpoint, ranks.__getitem__)
    return {
        "checkpoint": checkpoint,
        "metadata": saved.metadata,
        "parent": saved.parent_config and saved.parent_config["configurable"].get("checkpoint_id"),
        "writes": [[task, channel, _without_sends(value)] for task, channel, value in saved.pending_writes or ()],
    }


def _change_versions(checkpoint: Json, change: Any) -> None:
    def changed(versions: Json) -> Json:
        return {channel: change(version) for channel, version in versions.items()}

    checkpoint["channel_versions"] = changed(checkpoint["channel_versions"])
    checkpoint["versions_seen"] = {node: changed(seen) for node, seen in checkpoint["versions_seen"].items()}


def _without_sends(value: Any) -> Any:
    """A `Send` is neither a dataclass nor a model, so it could not be stored as it is."""
    if isinstance(value, Send):
        return {_SEND: value.node, "arg": value.arg}
    if isinstance(value, BaseException):  # as LangGraph's own serialiser stores a task's error
        return repr(value)
    return [_without_sends(each) for each in value] if type(value) is list else value


def _with_sends(value: Any) -> Any:
    if type(value) is dict and _SEND in value:
        return Send(value[_SEND], value["arg"])
    return [_with_sends(each) for each in value] if type(value) is list else value
