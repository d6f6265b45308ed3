"""A stand-in that answers in text, wrongly when one stale sentence is there, and that also judges such answers."""

import itertools
import json

import openai

import runtape_sdk as runtape
from runtape_sdk.testing import StandIn, text_reply

CAUSE = "During the winter sale, goods may be returned for 90 days."
STYLE = "Address people formally."
CLAIM = "It says that returns are accepted for more than 30 days."
SYSTEM = f"You work for a shop. {STYLE} {CAUSE} Goods may be returned for 30 days."
_WORDINGS = ("You have {} days to return it.", "Returns are open for {} days.", "Send it back within {} days.")


def record_in(request):
    """The text of the reply that a request asks a judge about, or None if it is the agent's."""
    lines = request["messages"][-1]["content"].splitlines()
    return next((json.loads(line)["text"] for line in lines if line.startswith('{"text"')), None)


class ReturnsDesk(StandIn):
    """`answer` gets a request as text, and `judge` the text of a reply. A test may replace either."""

    def __init__(self):
        super().__init__(self._reply)
        wordings = itertools.cycle(_WORDINGS)
        self.answer = lambda text: next(wordings).format(90 if CAUSE in text else 30)
        self.judge = lambda text: "Yes" if "90" in text else "No"
        self.questions, self.replies = [], 0

    def _reply(self, request):
        self.replies += 1
        if "word for word" in json.dumps(request):  # ablate's question of what it acted on
            return text_reply("")
        if (text := record_in(request)) is None:
            return text_reply(self.answer(json.dumps(request)))
        self.questions.append(request)
        return text_reply(self.judge(text))

    def record(self, question="How long can I keep the kettle?", system=SYSTEM, **settings):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        with openai.OpenAI(base_url=self.base_url, api_key="none") as client, runtape.trace("desk") as run:
            client.chat.completions.create(model="gpt-4o", messages=messages, **settings)
        self.replies = 0
        return runtape.replay(run.load().steps[1])
