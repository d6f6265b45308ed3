"""A step, the model call that it leads to, and the history that the provider held for that call."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path

from runtape_sdk.analysis.turns import earlier_turns
from runtape_sdk.capture.integrations import Reader
from runtape_sdk.core.checks import Check, CheckLike, answered, as_check, calls_again
from runtape_sdk.core.data import Json, compact, get_at
from runtape_sdk.core.errors import BadOption, CannotReplay, ProviderError, UnreadableFile
from runtape_sdk.core.linking import link_tools, link_written
from runtape_sdk.core.matching import CallPattern
from runtape_sdk.core.redaction import placeholder_in
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.core.resumed import ORIGIN
from runtape_sdk.core.run import Endpoint, Run, Step, run_of
from runtape_sdk.core.stated import stated_by, values_of_quote
from runtape_sdk.core.structured import deciding_fields, field_names, object_in
from runtape_sdk.core.written_calls import writes_again
from runtape_sdk.store import names
from runtape_sdk.store.folder import run_files, run_id_in, store_root
from runtape_sdk.store.importers import read_file
from runtape_sdk.store.packing import BLOB_REFERENCE
from runtape_sdk.wire.base import Rebuilt, WireFormat
from runtape_sdk.wire.formats import response_schema, wire_format, wire_of
from runtape_sdk.wire.history import added_before, turns

_LONGEST_PAUSE = 5  # in runs, each of which may ask for one more approval of the same call
_TOOL_NAME = re.compile(r"[\w.:/-]+", re.ASCII)


def rebuild(wire: WireFormat, request: Json, run: Run, step: Step) -> Rebuilt:
    """Writes out the history that the provider held.

    It looks in earlier runs too, since a chat service often traces each turn as a run of its own.
    """
    wanted = set(wire.held_ids(request))
    if not wanted:
        return Rebuilt(request)
    found = list(takewhile(lambda other: other.span_id != step.span_id, run.steps))
    earlier = list(found)
    older, newer = (_runs_naming(wanted, paths) for paths in _files_around(run))
    while True:
        rebuilt = wire.rebuild(request, turns(earlier), added_before(step))
        if not (rebuilt.missing or rebuilt.unseen_start):
            break
        wanted.update(name for turn in turns(found) for name in wire.held_ids(turn.sent() or {}))
        # A run that began later may have overlapped this one, but mostly it is the future, so it is a last resort.
        if (other := next(older, None) or (next(newer, None) if rebuilt.missing else None)) is None:
            break
        found = [one for one in other.steps if one.started_ns < step.started_ns]
        earlier = sorted(found + earlier, key=lambda one: one.started_ns)
    if BLOB_REFERENCE.search(compact(rebuilt.request)):
        return rebuilt._replace(missing=(*rebuilt.missing, "an attachment in its history"))
    return rebuilt


def _files_around(run: Run) -> tuple[list[Path], list[Path]]:
    """The run files before this run's, and those after it."""
    origin = run.metadata.get(ORIGIN)
    if isinstance(origin, dict) and "run_id" in origin:
        # A resumed run goes on from what came before its origin. Other resumed runs never reached the provider's store.
        return list(takewhile(lambda path: run_id_in(path) != origin["run_id"], run_files(store_root()))), []
    if (own := run.path) is None:
        return [], []
    paths = sorted(own.parent.glob("*.jsonl"))
    return [path for path in paths if path < own], [path for path in paths if path > own]


def _runs_naming(wanted: set[str], paths: list[Path]) -> Iterator[Run]:
    """The runs that hold one of the ids, newest first. The set may grow meanwhile."""
    for path in reversed(paths):
        with suppress(OSError, UnreadableFile):
            data = path.read_bytes()
            if any(name.encode(errors="replace") in data for name in wanted):
                yield from read_file(path)


def read_start(connection: object, wire: WireFormat, conversation: str, request: Json, step: Step) -> list[Json] | None:
    """What a conversation held before recording began, or None if the provider does not say."""
    if isinstance(connection, Reader):
        with suppress(ProviderError):
            return wire.read_start(connection.read, conversation, request, step.result or {})
    return None


@dataclass(frozen=True)
class Point:
    """A step in its run, from which an experiment starts."""

    run: Run
    step: Step
    named_call: ToolCall | None = None

    @cached_property
    def _target(self) -> tuple[Step, ToolCall | None]:
        step = self.step
        if step.kind == "model":
            return step, self.named_call
        if step.kind == "tool":
            if asked := link_tools(self.run).get(step.span_id) or link_written(self.run, step):
                return asked
            raise CannotReplay(
                f"No recorded model call asked for {step.name} (step {step.span_id}). If the model knows the tool by "
                "another name, give that name: @runtape.tool(name=...). Or replay a model step by its own id."
            )
        within, last = {step.span_id}, None
        for other in self.run.steps:
            if other.parent_id in within:
                within.add(other.span_id)
                last = other if other.kind == "model" else last
        if last is None:
            raise CannotReplay(f"{step.name} (step {step.span_id}) made no model call that was recorded.")
        return last, None

    @cached_property
    def decision(self) -> "Point":
        """This point or, for a call that was carried out in a later turn, as after an approval, the one that asked."""
        run, step = self.run, self.step
        if step.kind != "tool" or step.span_id in link_tools(run) or link_written(run, step):
            return self
        turns = earlier_turns(run)
        if step.call_id and run.conversation is None:
            turns = list(islice(_runs_naming({step.call_id}, _files_around(run)[0]), _LONGEST_PAUSE))[::-1]
        whole = run.model_copy(update={"steps": tuple(each for turn in (*turns, run) for each in turn.steps)})
        if (asked := link_tools(whole).get(step.span_id)) is None:
            return self
        given = step.arguments if isinstance(step.arguments, dict) else {}
        is_it = asked.call.id == step.call_id if step.call_id else asked.call.arguments.items() <= given.items()
        return Point(run_of(asked.step), asked.step, asked.call) if is_it else self

    @property
    def model_step(self) -> Step:
        """The step itself; for a tool step, the call that asked for it; for an agent step, its last model call."""
        return self._target[0]

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """The recorded call that was referred to, or else all the calls in the reply."""
        step, call = self._target
        return (call,) if call else step.reply.calls if step.reply else ()

    @property
    def endpoint(self) -> Endpoint:
        if self.model_step.endpoint is None:
            raise CannotReplay(f"Step {self.model_step.span_id} does not say which API it called.")
        return self.model_step.endpoint

    @property
    def wire(self) -> WireFormat:
        return wire_format(self.endpoint.format)

    @cached_property
    def _rebuilt(self) -> Rebuilt:
        step = self.model_step
        request = step.arguments
        if not isinstance(request, dict):
            raise self.lacking(step.missing or ("its request",))
        wire = wire_of(step)
        return rebuild(wire, request, self.run, step) if wire else Rebuilt(request)

    @property
    def request(self) -> Json:
        """All that the model was given, with any history that the provider held written out."""
        if self._rebuilt.missing:
            raise self.lacking(self._rebuilt.missing)
        return self._rebuilt.request

    @property
    def unseen_start(self) -> str | None:
        """The id of a conversation that may have given the model more than `request` shows."""
        return self._rebuilt.unseen_start

    @property
    def hosted_tools(self) -> list[str]:
        """The tools that the provider would run. A response may list more than its request, as for a stored prompt."""
        response = self.model_step.result
        listed = self.wire.hosted_tools(response) if isinstance(response, dict) else []
        return list(dict.fromkeys([*self.wire.hosted_tools(self.request), *listed]))

    @cached_property
    def redacted(self) -> bool:
        return self.model_step.redacted or placeholder_in(self._rebuilt.request) is not None

    def lacking(self, missing: tuple[str, ...]) -> CannotReplay:
        return CannotReplay(f"Step {self.model_step.span_id} cannot be replayed: it lacks {' and '.join(missing)}.")

    @cached_property
    def patterns(self) -> list[CallPattern]:
        schemas = self.wire.tool_schemas(self._rebuilt.request)
        return [CallPattern(call, schemas) for call in self.calls]

    @cached_property
    def fields(self) -> Json:
        """The fields that matter, if the recorded reply is a JSON object and no call."""
        reply = self.model_step.reply
        answer = object_in(reply.text) if reply and not self.calls else None
        return deciding_fields(answer, response_schema(self.wire, self._rebuilt.request)) if answer else {}

    @property
    def has_default_check(self) -> bool:
        return bool(self.calls or self.fields)

    def chosen_check(self, given: CheckLike | None) -> Check:
        """Gives the check to use. A misspelt name is refused, since it would be paid for and read as "no cause"."""
        if given is None:
            return self.default_check()
        check, schemas = as_check(given), self.wire.tool_schemas(self._rebuilt.request)
        self.refuse_a_sentence(check)
        made = self.model_step.reply.calls if self.model_step.reply else ()
        if check.tool and schemas:
            refuse_misspelt(check.tool, {*schemas, *(call.name for call in made)}, "This model call has no tool")
            if isinstance(declared := (schemas.get(check.tool) or {}).get("properties"), dict):
                known = {*declared, *(name for call in made if call.name == check.tool for name in call.arguments)}
                for name in (check.recipe or {}).get("arguments", ()):
                    refuse_misspelt(name, known, f"{check.tool} has no argument")
        match check.recipe, self.model_step.reply:
            case {"kind": "answered", "fields": fields}, Reply() as recorded:
                self._refuse_other_fields(fields, recorded)
            case {"kind": "quotes", "quote": quote}, Reply() as recorded:
                self._refuse_a_poor_quote(quote, recorded)
        return check

    def _refuse_other_fields(self, fields: Collection[str], recorded: Reply) -> None:
        if (answer := object_in(recorded.text)) is None and not response_schema(self.wire, self._rebuilt.request):
            instead = f'called("{self.calls[0].name}", ...)' if self.calls else "says(quote=...) or runtape.judged(...)"
            raise BadOption(
                f"answered checks a reply that is a JSON object, and the recorded one is {recorded}. "
                f"For that, use runtape.{instead}."
            )
        declared = response_schema(self.wire, self._rebuilt.request).get("properties") or ()
        for name in fields:
            if name.partition(".")[0] not in set(declared) - set(answer or ()):
                refuse_misspelt(name, {*field_names(answer), *declared}, "The reply has no field")

    def _refuse_a_poor_quote(self, quote: str, recorded: Reply) -> None:
        values, request = values_of_quote(quote), self._rebuilt.request
        if lacking := [v.text for v, has in zip(values, stated_by(recorded.text, values), strict=True) if not has]:
            raise BadOption(
                f"The recorded reply does not state {lacking[0]!r}. It is {recorded}\nQuote a part of it, or name "
                "another run or step. `runtape-sdk grep TEXT` lists those that hold a text."
            )
        asked = " ".join(str(get_at(request, slot.path)) for slot in self.wire.slots(request) if slot.role == "user")
        # A right answer would name the user's order too, so the search would only find the question.
        if all(value.kind in ("id", "name") for value in values) and all(stated_by(asked, values)):
            raise BadOption(
                f"All that can be matched in this quote is {' and '.join(value.text for value in values)}, which the "
                "user said first, so a right answer may have it too. Have a model judge the claim: "
                'runtape.judged("It says that ...") (--judged on the command line).'
            )

    def refuse_a_sentence(self, check: Check) -> None:
        """Refuses a check whose tool is named in a way that no provider allows, unless this call has such a tool."""
        if check.tool is None or _TOOL_NAME.fullmatch(check.tool):
            return
        made = self.model_step.reply.calls if self.model_step.reply else ()
        if check.tool not in (*self.wire.tool_schemas(self._rebuilt.request), *(call.name for call in made)):
            raise BadOption(
                f"A string given as a check is a tool's name, and this model call has no tool {check.tool!r:.80}. "
                'To test what a reply says, give runtape.judged("a sentence") (--judged), runtape.says("a pattern") '
                "(--says) or a function of the reply."
            )

    def default_check(self) -> Check:
        """Gives the check that the recorded call happens again, or that a structured reply has the same fields."""
        step, patterns = self.model_step, self.patterns
        if self.fields:
            return answered(**self.fields)
        if not patterns:
            what = f"answered in {step.reply}" if step.reply else f"has no reply ({step.error or 'it never ended'})"
            made = [call.name for other in self.run.steps if other.reply for call in other.reply.calls]
            instead = f" To diagnose a call of this run, name it instead, as in tool:{made[-1]}." if made else ""
            raise BadOption(
                f"Step {step.span_id} {what}, so there is no safe default check. Say what a bad reply is, as with "
                'check=runtape.says(quote="the wrong span"), runtape.judged("It says that ..."), '
                'runtape.says("a pattern") or runtape.never_called("a_tool") '
                f"(--quote, --judged, --says and --never-called on the command line).{instead}"
            )
        if step.reply and self.calls[0] not in step.reply.calls:
            return writes_again(self.calls[0], step.reply.text)
        return calls_again(self.calls, self.wire.tool_schemas(self._rebuilt.request))


def lone_call(step: Step, request: Json) -> Point:
    """The step with a request that stands by itself, apart from its run."""
    lone = Step(
        span_id=step.span_id,
        kind="model",
        name=((wire := wire_of(step)) and wire.model(request)) or step.name,
        given=request,
        endpoint=step.endpoint,
        usage=step.usage,
        attributes={key: value for key, value in step.attributes.items() if key == names.PROVIDER},
    )
    return Point(Run(id=lone.span_id, name=lone.name, steps=(lone,)), lone)


def refuse_misspelt(name: str, known: Collection[str], lacks: str) -> None:
    longer = sorted(each for each in known if each.startswith(f"{name}_"))
    if name not in known and (near := get_close_matches(name, sorted(known), n=1, cutoff=0.7) or longer):
        raise BadOption(f"{lacks} named {name!r}. Did you mean {near[0]!r}? If not, give a function as the check.")
