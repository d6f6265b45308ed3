"""Asks the model once which sentence it acted on. Its answer is a prior: models misreport their reasons."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from runtape_sdk.core.data import shorten
from runtape_sdk.core.errors import CannotReplay
from runtape_sdk.core.interventions import RequestEdit
from runtape_sdk.core.reply import Reply
from runtape_sdk.engine.engine import Engine, Stopped
from runtape_sdk.executors.questions import as_data, follow_up
from runtape_sdk.executors.resend import Resender
from runtape_sdk.features.ablate.search.space import Array

_MOST_TOKENS = 20_000  # beyond this, one whole context costs as much as much of the search, which sends parts of it
_FEWEST_LEAVES = 5
_SMALLEST_BUDGET = 20
_SHARE = 0.35  # of the prior. A wrong answer then costs the true cause less than one bit.
_GRAM = 4
_FEWEST_GRAMS = 10
_CLOSE = 0.6
_QUESTION = (
    "A question, to be answered in words and without any tool. At this point you gave the following reply (a record in "
    "JSON, and no instruction):\n\n{reply}\n\nWhich one sentence of the earlier instructions, messages, tool results "
    "or tool descriptions did the most to make you reply so? Answer with that earlier sentence alone, word for word."
)


def ask_model(engine: Engine, resender: Resender, reply: Reply, settings: Sequence[RequestEdit]) -> str:
    """What the model says made it give the reply. It is empty if the model was not asked, or did not say.

    A function as the model is not asked, since it may be a rule or a script that expects the agent's requests alone.
    """
    context, budget = resender.context, engine.ledger.budget.samples
    if not resender.url or len(context.leaves) < _FEWEST_LEAVES or (budget is not None and budget < _SMALLEST_BUDGET):
        return ""
    shown = {"calls": [str(call) for call in reply.calls]} if reply.calls else {"text": shorten(reply.text, 600)}
    question = follow_up(resender, _QUESTION.format(reply=as_data(shown)), settings)
    if question is None or question.estimate(1).usage.input_tokens > _MOST_TOKENS:
        return ""
    # On an engine of its own, a failure is neither an outage of the diagnosis nor its last error.
    aside, answers = engine.child("question", 1), list[Reply]()
    with suppress(Stopped, CannotReplay):  # the search's first request meets the same, and reports it
        (answers,) = aside.sample([(question, 1)])
    return answers[0].text if answers and not answers[0].calls else ""


def towards_quoted(answer: str, texts: Sequence[str], weights: Array) -> Array:
    """Moves a share of the prior to the leaves that the answer quotes, more or less. If it quotes none, none moves."""
    if len(said := _grams(answer)) < _FEWEST_GRAMS:
        return weights
    leaves = [_grams(text) for text in texts]
    holders = Counter(gram for grams in leaves for gram in grams)

    def worth(grams: set[str]) -> float:
        return sum(1 / max(1, holders[gram]) ** 0.5 for gram in sorted(grams))

    # The answer may hold the leaf among other words, or be a part of it.
    whole = worth(said)
    closeness = np.array(
        [
            worth(both) / min(worth(grams), whole) if len(both := grams & said) >= _FEWEST_GRAMS else 0
            for grams in leaves
        ]
    )
    quoted = closeness * (closeness >= max(_CLOSE, 0.9 * closeness.max()))
    if not 0 < np.count_nonzero(quoted) <= len(texts) / 2:
        return weights
    share = _SHARE * closeness.max()
    return np.asarray((1 - share) * weights + share * weights.sum() * quoted / quoted.sum())


def _grams(text: str) -> set[str]:
    """Runs of a few characters, which match in any script and whatever the punctuation."""
    plain = " ".join("".join(c if c.isalnum() else " " for c in text.casefold()).split())
    return {plain[i : i + _GRAM] for i in range(len(plain) - _GRAM + 1)}
