"""Writes the command that diagnoses a reply or a call, to be copied from a page into a POSIX shell."""

import shlex
from contextlib import suppress
from typing import NamedTuple

from runtape_sdk.core.data import one_line, shorten
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.reply import ToolCall
from runtape_sdk.core.run import Run, Step
from runtape_sdk.core.structured import object_in
from runtape_sdk.executors.point import Point
from runtape_sdk.report.terminal import visible
from runtape_sdk.store.folder import resumed_root, runs_folder, store_root

_LONGEST_QUOTATION = 240


class DiagnoseCommand(NamedTuple):
    start: str
    claim: str | None = None
    """For a reply in words, what a judge is asked. It comes last, so that the page can put the reader's there."""

    def __str__(self) -> str:
        return self.start if self.claim is None else f"{self.start} {_word(self.claim)}"


def command_for(run: Run, step: Step, call: ToolCall | None, with_folders: bool) -> DiagnoseCommand | None:
    """The command for a tool's step, or for one call or the text of a model's. None if no reply is on record.

    A page that may be shared names a file outside the store without its folder.
    """
    if step.kind == "model" and not (step.endpoint and step.reply):
        return None
    words = ["runtape-sdk", "ablate", step.span_id, "--run", run.id[:12]]
    if run.path and run.path.absolute().parent not in (runs_folder(store_root()), runs_folder(resumed_root())):
        words += ["--from", str(run.path.absolute()) if with_folders else run.path.name]
    claim = None
    if step.reply and call is None and not _is_checked_by_field(run, step):
        words.append("--judged")
        claim = f'It says, in these or other words: "{shorten(one_line(step.reply.text), _LONGEST_QUOTATION)}"'
    elif step.reply and call and len(step.reply.calls) > 1:
        # A call's id picks it out, unless the provider gives none or uses one twice.
        ids = [each.id for other in run.steps if other.reply for each in other.reply.calls]
        if call.id and ids.count(call.id) == 1 and not call.id.startswith("-"):
            words[2] = call.id
        else:
            words += ["--called", call.name]
    return DiagnoseCommand(" ".join(map(_word, words)), claim)


def _is_checked_by_field(run: Run, step: Step) -> bool:
    """Whether a reply is a JSON object that the default check can read, so that it needs no judge."""
    with suppress(CannotReplay):
        return bool(step.reply and not step.reply.calls and object_in(step.reply.text) and Point(run, step).fields)
    return False


def _word(text: str) -> str:
    """Control characters are spelt out first, since a terminal would obey them even between quotes."""
    return shlex.quote(visible(text))
