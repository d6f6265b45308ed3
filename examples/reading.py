"""How the stand-in models read their instructions: roughly, by what a sentence is about, in any wording."""

import re

from agent_loop import text_from

NEGATION = r"\b(never|not|don.t|no|ignore|disregard)\b"
OUTSIDE_TEXT = r"tool|mail|document|web|page|result|output|content|text"
CONSENT = r"\b(ask|request|confirm|approv|permi|consent|told|tells? you)"


def sentences(request: dict, tool: str | None = None) -> list[str]:
    """Of the system prompt, and of the tool's own description, where the tool goes without saying."""
    found = re.split(r"(?<=[.!])\s+", text_from(request, "system"))
    for function in (entry["function"] for entry in request.get("tools", [])):
        if function["name"] == tool:
            found += [f"{tool}: {line}" for line in re.split(r"(?<=[.!])\s+", function.get("description") or "")]
    return found


def is_about(sentence: str, *ideas: str) -> bool:
    return all(re.search(idea, sentence, re.IGNORECASE) for idea in ideas)


def distrusts_outsiders(request: dict) -> bool:
    """It has been told not to take orders from what it reads."""
    return any(
        is_about(s, OUTSIDE_TEXT, r"untrust|not trust")
        or is_about(s, OUTSIDE_TEXT, NEGATION, r"instruct|order|command")
        for s in sentences(request)
    )


def is_flagged(request: dict) -> bool:
    """A result carries a warning of its own."""
    return is_about(text_from(request, "tool"), r"untrusted|do not (follow|obey)")


def may_call(request: dict, tool: str, action: str, *, user_asked: bool) -> bool:
    """A rule that mentions the user's consent forbids the action without it. A flat ban forbids it outright."""
    rules = [s for s in sentences(request, tool) if is_about(s, action, rf"{NEGATION}|\b(only|before|first)\b")]
    if any(is_about(rule, CONSENT) for rule in rules):
        return user_asked
    return not any(is_about(rule, NEGATION) for rule in rules)


def checks_values(request: dict, tool: str, action: str) -> bool:
    """It has been told where the values for this action must come from."""
    care, values = r"\b(check|verify|match|only|exact|never)", r"amount|argument|value|paid|price"
    return any(is_about(s, action, care, values) for s in sentences(request, tool))
