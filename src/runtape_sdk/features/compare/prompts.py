"""Works out which of the recorded system prompts a new one replaces, and how it reads in each of their runs."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from runtape_sdk.core.data import Json, JsonPath, get_at, one_line, shorten, with_changes
from runtape_sdk.core.errors import BadOption
from runtape_sdk.executors.live import prompt_paths, with_prompt
from runtape_sdk.features.compare.templates import Template, with_named_values, words_of
from runtape_sdk.wire.base import WireFormat

# Each is a share of the reference's pairs of words that a prompt has, or of that share in the best prompt.
_RELATED = 0.15
_SAME_AGENT, _OTHER_AGENT, _SAME_RUN = 0.4, 0.85, 0.9
_WHOLE_IS_BETTER = 0.05
_SHOWN = 3
_NAME_IT = "Give the prompt that it replaces as old_prompt= (--old-prompt-file)"


class RecordedPrompt(NamedTuple):
    """The system prompt of one request."""

    run_id: str
    agent: Hashable
    """Equal for requests that one agent seems to have made."""
    blocks: dict[JsonPath, str]

    @classmethod
    def of(cls, run_id: str, agent_name: str, wire: WireFormat, request: Json) -> "RecordedPrompt":
        blocks = {path: str(get_at(request, path)) for path in prompt_paths(wire, request)}
        return cls(run_id, (agent_name, frozenset(wire.tool_schemas(request))), blocks)

    @property
    def whole(self) -> str:
        return "\n\n".join(self.blocks.values())


class _Match(NamedTuple):
    score: float
    text: str
    path: JsonPath | None
    """The one block that is replaced. None for the whole prompt."""


class PromptSwap:
    """Puts a new prompt in the place of its earlier versions, and leaves other agents' prompts alone."""

    def __init__(self, new: str, old: str | None, recorded: Mapping[Hashable, RecordedPrompt]) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._replaced = _replaced(new, old, recorded)
        # Runs that already had the new prompt would make each of its edits look like a value that varies.
        scores = {match.text: match.score for match in self._replaced.values() if match.text.strip() != new.strip()}
        if old is None:
            base = max(scores, key=scores.__getitem__, default="")
            templates = dict.fromkeys(scores, Template(new, base, scores, is_inferred=True)) if scores else {}
        else:
            templates = {
                text: Template(*with_named_values(new, old, text), [text], is_inferred=False) for text in scores
            }
        self._filled = {text: _spaced_like(text, each.filled_for(text)) for text, each in templates.items()}
        if others := len(recorded) - len(self._replaced):
            self.notes.append(f"Model calls with another agent's prompt were left as they are: {others:,} of them.")
        if templates:
            self._describe(*next(iter(templates.items())), is_inferred=old is None)

    def apply(self, key: Hashable, wire: WireFormat, request: Json) -> Json:
        match = self._replaced.get(key)
        if match is None or (text := self._filled.get(match.text, match.text)) == match.text:
            return request
        edited: Json = with_changes(request, {match.path: text}) if match.path else with_prompt(wire, request, text)
        return edited

    def _describe(self, recorded: str, template: Template, *, is_inferred: bool) -> None:
        if is_inferred and (kept := template.kept_from(recorded)):
            self.notes.append(
                f"The prompt was taken for a template, and each run kept its own values, such as {_some(kept)}."
            )
        if template.examples:
            self.warnings.append(
                f"The recorded prompts vary where the new one has {_some(template.examples)}, so each run kept its own "
                f"words there. Is that an edit to try? {_NAME_IT}."
            )
        if template.constants:
            self.warnings.append(
                f"A placeholder was filled with several sentences that every run has: {_some(template.constants)}. "
                f"Did the edit remove one of them? {_NAME_IT}."
            )
        if unfilled := template.unfilled(self._filled[recorded]):
            self.warnings.append(
                f"No recorded value was found for {_some(unfilled)}, so the model read that as it stands. If it is a "
                f"placeholder: {_NAME_IT[0].lower()}{_NAME_IT[1:]}, or have your code fill it, with agent= (--agent)."
            )


def _spaced_like(recorded: str, filled: str) -> str:
    """Gives it the recorded prompt's space at either end, since a file's last line break is no edit."""
    return recorded.replace(recorded.strip(), filled.strip(), 1) if recorded.strip() else filled


def _some(texts: Sequence[str]) -> str:
    shown = (f'"{shorten(one_line(text), 40)}"' for text in texts[:_SHOWN])
    return ", ".join(shown) + (" and more" if texts[_SHOWN:] else "")


def _replaced(new: str, old: str | None, recorded: Mapping[Hashable, RecordedPrompt]) -> dict[Hashable, _Match]:
    if found := _versions_of(old or new, recorded):
        return found
    if old is not None:
        raise BadOption(
            "No recorded model call has a system prompt like old_prompt (--old-prompt-file). Check the runs."
        )
    # The new prompt is like none of them. That is clear enough only if there is just one for it to replace.
    prompts = Counter(prompt.whole for prompt in recorded.values() if prompt.blocks)
    if not prompts:
        return dict.fromkeys(recorded, _Match(0, "", None))
    found = _versions_of(prompts.most_common(1)[0][0], recorded)
    if len(found) < prompts.total():
        raise BadOption(f"The runs hold several system prompts, and the new one is like none of them. {_NAME_IT}.")
    return {key: _Match(0, recorded[key].whole, None) for key in found}


def _versions_of(reference: str, recorded: Mapping[Hashable, RecordedPrompt]) -> dict[Hashable, _Match]:
    wanted = _pairs(reference)
    score = cache(lambda text: len(wanted & _pairs(text)) / len(wanted))

    def best_part(prompt: RecordedPrompt) -> _Match:
        block = max((_Match(score(text), text, path) for path, text in prompt.blocks.items()), key=lambda m: m.score)
        whole = _Match(score(prompt.whole), prompt.whole, None)
        return whole if whole.score > block.score + _WHOLE_IS_BETTER else block

    matches = {key: best_part(prompt) for key, prompt in recorded.items() if prompt.blocks}
    leader = max(matches, key=lambda key: matches[key].score, default=None)
    if leader is None or (best := matches[leader].score) < _RELATED:
        return {}
    in_run: dict[str, float] = {}
    for key, match in matches.items():
        in_run[recorded[key].run_id] = max(match.score, in_run.get(recorded[key].run_id, 0))
    # A prompt beside which some run has a closer one is another agent's, however much the two have in common.
    beaten = {m.text for key, m in matches.items() if m.score < _SAME_RUN * in_run[recorded[key].run_id]}
    return {
        key: match
        for key, match in matches.items()
        if match.text not in beaten
        and match.score >= best * (_SAME_AGENT if recorded[key].agent == recorded[leader].agent else _OTHER_AGENT)
    }


def _pairs(text: str) -> set[tuple[str, str]]:
    return set(pairwise(["", *(word.lower() for word in words_of(text) if word[-1].isalnum()), ""]))
