"""A request that goes on after a fresh reply, on recorded results, is one that its provider takes."""

import pytest

from runtape_sdk.core.reply import Reply
from runtape_sdk.executors.point import Point
from runtape_sdk.executors.resend import Resend, Resender
from runtape_sdk.features.fix.lookups import RecordedResults
from tests.conformance.story import NOTES, text_of
from tests.conformance.subjects import Stage, step_named, steps_of


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "gemini", "converse", "ollama", "acme"])
def test_earlier_and_later_results_answer_fresh_calls(name):
    with Stage(name, "sync") as stage:
        run, seen = stage.record(), []
        stage.server.rule = lambda request: seen.append(request) or stage.model(request)
        point = Point(run, step_named(run, "forward_invoice"))
        again = Reply(text="Let me look.", calls=steps_of(run, "model")[0].reply.calls[::-1])
        with Resender(point) as resender:
            request = resender.context.request
            results = RecordedResults(point, request, None)
            if name == "acme":  # a third party's format is judged by the next reply alone
                assert results.after(request, again) is None
                return
            request = results.after(results.after(request, again), point.model_step.reply)
            Resend(resender, request).attempt(1)
        sent = [text_of(message) for message in seen[0]["messages"] if message["role"] == "tool"]
        assert all(
            text in result for text, result in zip([*reversed(NOTES.values()), "sent to"], sent[2:], strict=True)
        )
        assert len(point.wire.exchanges(request)) == 5 and stage.desk.entered == []
