"""Replies from the tape, and live requests, in each provider's format and on each platform."""

import json

import anthropic
import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply, text_reply
from tests.support.anthropic_server import AnthropicServer
from tests.support.responses_server import ResponsesServer

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def forecaster(request):
    said = [message for message in request["messages"] if message["role"] == "tool"]
    if len(said) < 2:
        return call_reply("weather", city=("Oslo", "Rome")[len(said)])
    return text_reply(" ".join(message["content"] for message in request["messages"] if message.get("content")))


@pytest.fixture
def weather():
    @runtape.tool
    def weather(city):
        weather.calls += 1
        return f"{city}: rain."

    weather.calls = 0
    return weather


def resume_both_ways(server, agent, weather):
    answer = agent()
    point = runtape.replay(next(step for step in runtape.load().steps if step.kind == "tool"))
    del server.requests[:], server.paths[:]
    assert point.resume(agent, live=False).value == answer
    assert server.requests == []
    again = point.resume(agent, prompt="Be brief.", model="other", results={point.step.span_id: "Oslo: snow."})
    assert again.value == answer.replace("Be kind.", "Be brief.").replace("Oslo: rain.", "Oslo: snow.") != answer
    assert (len(server.requests), again.bill.samples, server.refusals, weather.calls) == (2, 2, [], 2)
    assert again.steps[-1].name == "other"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AnthropicBedrock, anthropic.AnthropicVertex])
def test_anthropic_messages_with_signed_thinking(kind, stream, weather):
    with AnthropicServer(forecaster) as server:
        client = server.client(kind)
        request = {"model": "claude", "max_tokens": 2000, "system": "Be kind.", "thinking": {"type": "adaptive"}}
        request["tools"] = [{"name": "weather", "input_schema": SCHEMA}]

        def ask(messages):
            if not stream:
                return client.messages.create(**request, messages=messages)
            with client.messages.stream(**request, messages=messages) as events:
                return events.get_final_message()

        @runtape.trace
        def agent():
            messages = [{"role": "user", "content": "Weather?"}]
            while (last := (reply := ask(messages)).content[-1]).type == "tool_use":
                result = {"type": "tool_result", "tool_use_id": last.id, "content": weather(**last.input)}
                messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
            return last.text

        resume_both_ways(server, agent, weather)
        assert ("/other" in server.paths[0]) == (kind is not anthropic.Anthropic)


@pytest.mark.parametrize("way", ["previous", "streamed", "background", "own conversation", "given conversation"])
def test_responses_whose_history_the_provider_holds_leave_nothing_there(way, weather):
    with ResponsesServer(forecaster) as server:
        client = server.client(openai.OpenAI)
        opening = [{"role": "user", "content": "I live in Bern."}]
        given = client.conversations.create(items=opening) if way == "given conversation" else None
        request = {"model": "gpt", "instructions": "Be kind.", "reasoning": {"effort": "low"}}
        request["tools"] = [{"type": "function", "name": "weather", "parameters": SCHEMA}]

        def ask(**more):
            if way == "streamed":
                with client.responses.stream(**request, **more) as events:
                    return events.get_final_response()
            reply = client.responses.create(**request, **more, background=way == "background")
            while way == "background" and (reply := client.responses.retrieve(reply.id)).status != "completed":
                pass
            return reply

        @runtape.trace
        def agent():
            conversation = client.conversations.create(items=opening) if way == "own conversation" else given
            held = {"conversation": conversation.id} if conversation else {}
            reply = ask(input="Weather?", **held)
            while (call := reply.output[-1]).type == "function_call":
                result = {"type": "function_call_output", "call_id": call.call_id}
                result["output"] = weather(**json.loads(call.arguments))
                reply = ask(input=[result], **held or {"previous_response_id": reply.id})
            return reply.output_text

        resume_both_ways(server, agent, weather)
        assert len(server.stored) == 3
        assert [len(items) for items in server.conversations.values()] == ([10] if "conversation" in way else [])


def test_history_from_an_earlier_run_is_rebuilt():
    with ResponsesServer(lambda chat: text_reply(chat["messages"][0]["content"])) as server:
        client = server.client()

        @runtape.trace
        def turn(text, previous=None):
            return client.responses.create(model="gpt", input=text, previous_response_id=previous)

        turn("And now?", turn("I am Kim.").id)
        server.stored.clear()
        assert runtape.replay(runtape.load()).resume(turn).value.output_text == "I am Kim."
