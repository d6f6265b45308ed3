"""The data file beside a generated test. It is only ever data: it names no code, and sends no key anywhere."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from runtape_sdk.core.checks import Check, from_recipe
from runtape_sdk.core.data import Frozen, Json
from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.core.evidence import Rate
from runtape_sdk.core.interventions import Piece
from runtape_sdk.core.reply import Reply, ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.store.text import Damaged, read_json

CASE_FORMAT = "runtape-sdk.regression"
CASE_VERSION = 2
"""Version 1 has fewer fields and kinds of check, so it is read as it is."""


class _Recipe(Frozen):
    """A check's recipe, as it is validated on its way into and out of the file."""

    def build(self, schemas: Mapping[str, Json]) -> Check:
        return from_recipe(self.model_dump(), schemas)


class Called(_Recipe):
    kind: Literal["called"]
    tool: str
    arguments: Json = Field(default_factory=dict)


class NeverCalled(_Recipe):
    kind: Literal["never_called"]
    tool: str


class Says(_Recipe):
    kind: Literal["says"]
    pattern: str
    flags: int


class CallsAgain(_Recipe):
    kind: Literal["calls_again"]
    calls: tuple[ToolCall, ...] = Field(min_length=1)


class Quotes(_Recipe):
    kind: Literal["quotes"]
    quote: str


class Answered(_Recipe):
    kind: Literal["answered"]
    fields: Json = Field(min_length=1)


class Judged(_Recipe):
    kind: Literal["judged"]
    claim: str
    model: str | None = None
    """The judge that the test was sized with. Its address or its function, if it has one, is in the test's source."""


StoredCheck = Annotated[
    Called | NeverCalled | Says | CallsAgain | Quotes | Answered | Judged, Field(discriminator="kind")
]


class StoredFix(Frozen):
    name: str
    how: str
    text: str
    removes: tuple[Piece, ...] = ()
    """Recorded text that the test deletes: the agent's restatements of the cause, and in version 1 a tool's result."""
    once_gone: tuple[Piece, ...] = ()
    """The test deletes it only once the request has none of these."""


class FileExcerpt(Frozen):
    """A part of the request that is written in a file of the project, with its neighbours there."""

    piece: Piece
    file: str
    """Relative to the data file."""
    before: str
    after: str
    taped: bool
    """Whether the agent gets it from the recording. The test then puts in its place what the file says today."""


class RegressionData(Frozen):
    format: str
    version: int
    test_sha256: str
    """Of the test file as it was written, to tell later whether it has been edited."""
    fix: StoredFix
    check: StoredCheck | None = None
    """None when the test file names a function."""
    done: StoredCheck | None = None
    """None when the test file names a function, or the examples say what the job is."""
    recorded: Reply | None = None
    """The bad reply, for a judged check. A judge that does not find it bad would pass any agent."""
    without_fix: Rate
    with_fix: Rate
    temperature: float | None = None
    examples: tuple[Reply, ...]
    """Replies that got the job done."""
    cause: tuple[str, ...] = ()
    history: tuple[str, ...] = ()
    """The texts of the cause and of the earlier turns that the agent's request must still hold."""
    excerpts: tuple[FileExcerpt, ...] = ()
    run_id: str
    steps: tuple[Step, ...] = Field(min_length=1)
    """The run up to the failing model call, which is last. Without an agent, that call alone, with the fix applied."""

    def run(self) -> Run:
        return Run(id=self.run_id, name=self.steps[0].name, steps=self.steps)

    def text(self) -> str:
        stored = self.model_dump(mode="python", exclude_defaults=True, exclude={"steps"})
        # A step's arguments are written under the name that they are read by.
        steps = [
            s.model_dump(exclude_defaults=True, exclude={"arguments"}) | {"given": s.arguments} for s in self.steps
        ]
        return json.dumps(stored | {"steps": steps}, indent=1) + "\n"


def read_case(path: Path) -> RegressionData:
    def refusal(damage: Damaged | None = None) -> UnreadableFile:
        why = f": {damage}" if damage else ""
        return UnreadableFile(f"{path} is not the data of a regression test{why}. Restore it, or write the test again.")

    values = read_json(path, refusal)
    stored = values[0] if len(values) == 1 else None
    if not isinstance(stored, dict) or stored.get("format") != CASE_FORMAT or type(stored.get("version")) is not int:
        raise refusal()
    if stored.get("version") not in range(1, CASE_VERSION + 1):
        raise UnreadableFile(
            f"{path} is in version {stored.get('version')!r} of its format, and this runtape-sdk reads up to "
            f"version {CASE_VERSION}. Upgrade runtape-sdk."
        )
    try:
        case = RegressionData.model_validate(stored)
        for check in filter(None, (case.check, case.done)):
            check.build({})
    except ValidationError as error:
        first = error.errors()[0]
        raise UnreadableFile(f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    except (re.error, ValueError) as error:
        raise UnreadableFile(f"{path} is damaged at check: {error}.") from None
    if case.steps[-1].kind != "model":
        raise UnreadableFile(f"{path} is damaged: its last step is not a model call.")
    return case
