"""Families that make calls which the run did not make: swap the tool, and insert a call."""

from collections.abc import Iterator

from runtape_sdk.core.data import scalars
from runtape_sdk.patches.calls import Call
from runtape_sdk.patches.case import Case
from runtape_sdk.patches.choices import shares
from runtape_sdk.patches.edits import Edit, Proposal
from runtape_sdk.patches.suspects import talk_of
from runtape_sdk.patches.wording import words_of

_MOST_TOOLS = 16
_MOST_SUSPECTS = 12


def swap_tool(case: Case) -> Iterator[Proposal]:
    for at in sorted(case.actions, key=lambda at: -case.suspicions[at].share)[:_MOST_SUSPECTS]:
        yield from other_tools(case, at, case.suspicions[at].share * (0.3 if case.played[at].complaint else 0.1))


def other_tools(case: Case, at: int, chance: float) -> Iterator[Proposal]:
    """Another tool of the same sort, with the arguments that fit it. The rest come from the run."""
    call, fits = case.calls[at], []
    for name, schema in case.schemas.items():
        if name != call.name and case.acts(name) == case.acts(call.name):
            ours, theirs = set(call.arguments), set(schema.get("properties", ()))
            alike = len(set(words_of(name)) & set(words_of(call.name))) / max(1, len(words_of(name)))
            fit = len(ours & theirs) / max(1, len(ours | theirs)) + 0.3 * alike**2 + 0.3 * (ours == theirs)
            fits.append((name, fit * (0.3 + talk_of(case, name, "user"))))
    for name, fit in shares(fits, 5):
        for arguments, belief in case.builder.arguments(case.schemas[name], at, call.arguments):
            yield Proposal((Edit.replace(at, name, arguments),), chance * fit * belief)


def insert_call(case: Case) -> Iterator[Proposal]:
    end, made = len(case.calls), {call.key for at, call in enumerate(case.calls) if at in case.writes}
    chance = 0.25 if case.writes else 0.9
    for name, fit in shares(((name, _wanted(case, name)) for name in case.schemas), _MOST_TOOLS):
        built = [
            (Call(name, arguments), belief) for arguments, belief in case.builder.arguments(case.schemas[name], end)
        ]
        for call, belief in shares([*built, *_like_the_others(case, name)], 120):
            for at, share in _places(case, call):
                again = 0.05 if call.key in made else 1.0
                yield Proposal((Edit("insert", at, call),), chance * fit * belief * share * again)


def _wanted(case: Case, tool: str) -> float:
    if not case.acts(tool) and not case.reads_matter:
        return 0.0
    talk = 0.6 * talk_of(case, tool, "user") + 0.4 * talk_of(case, tool, "assistant")
    return (0.03 + talk**2) * (1.0 if case.acts(tool) else 0.03)


def _like_the_others(case: Case, tool: str) -> Iterator[tuple[Call, float]]:
    """A call that was made for one thing, made for another as well."""
    models = [case.calls[at] for at in case.actions if case.calls[at].name == tool and case.calls[at].arguments][-3:]
    for call in models:
        name, old = next(iter(call.arguments.items()))
        if not isinstance(old, dict | list):
            schema = case.schemas[tool].get("properties", {}).get(name, {})
            for value, belief in case.chooser.values(name, schema, len(case.calls), [old], old)[:20]:
                yield Call(tool, call.arguments | {name: value}), 0.5 * belief / len(models)


def _places(case: Case, call: Call) -> Iterator[tuple[int, float]]:
    """After the last action, once its values are known. Or before an action, which might block it or need it."""
    known = (min((s.at for s in case.seen.by_value.get(value, ())), default=-1) for value in scalars(call.arguments))
    last = min(case.end, max([-1, *case.writes, *known]) + 1)
    yield last, 1.0 if case.acts(call.name) else 0.3
    if case.start is not None and case.start != last:
        yield case.start, 1.0
    for at in case.actions[-_MOST_SUSPECTS:]:
        if at != last and at != case.start:
            related = bool(call.ids & case.calls[at].ids)
            if related or at == case.actions[-1] or case.played[at].complaint:
                yield at, (1.0 if case.played[at].complaint else 0.5) * (1.0 if related else 0.06)
