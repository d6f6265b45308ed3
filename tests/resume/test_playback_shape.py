"""A replay gives the agent the chunks, the usage and the harmless headers that it got."""

import json
import uuid
from contextlib import suppress

import httpx
import openai
import pytest

import runtape_sdk as runtape
from runtape_sdk.core.data import get_at, with_changes
from runtape_sdk.wire.formats import wire_format

HEAD = {"id": "r1", "created": 1, "model": "stand-in", "object": "chat.completion.chunk"}
USAGE = {"usage": {"prompt_tokens": 4, "completion_tokens": 1, "total_tokens": 5}}
HEADERS = {"x-ratelimit-remaining-tokens": "900", "set-cookie": "session=private-words"}
REQUEST = {"model": "stand-in", "messages": [{"role": "user", "content": "Hello."}], "stream": True}


def chunk(finish=None, **delta):
    return HEAD | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(index, arguments, name=None):
    opening = {"id": f"call_{index}", "type": "function"} if name else {}
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return chunk(tool_calls=[{"index": index, **opening, "function": function}])


def transport(chunks):
    body = "".join(f"data: {json.dumps(each)}\n\n" for each in chunks) + "data: [DONE]\n\n"
    return httpx.MockTransport(lambda _: httpx.Response(200, headers=HEADERS, content=iter([body.encode()])))


def through_openai(http):
    client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=http)
    raw = client.chat.completions.with_raw_response.create(**REQUEST)
    return raw.headers["x-ratelimit-remaining-tokens"], [each.to_dict() for each in raw.parse()]


def through_plain_http(http):
    response = http.post("http://127.0.0.1/v1/chat/completions", json=REQUEST)
    lines = response.text.split("\n\n")[:-2]
    return response.headers["x-ratelimit-remaining-tokens"], [json.loads(line[6:]) for line in lines]


def replayed(agent):
    run = runtape.load()
    return runtape.replay(run.steps[1].span_id, run=run).resume(agent, live=False).value


@pytest.mark.parametrize("ask", [through_openai, through_plain_http])
def test_a_taped_stream_has_its_own_chunks_and_headers(ask):
    chunks = [chunk(role="assistant", content=""), chunk(content="One "), chunk(content="moment.")]
    chunks += [fragment(0, "", "look"), fragment(1, "{", "look"), fragment(0, '{"a": 1}'), fragment(1, "}")]
    chunks += [chunk("tool_calls") | USAGE]

    @runtape.trace
    def agent():
        runtape.tool(lambda: None, name="look")
        return ask(httpx.Client(transport=transport(chunks)))

    assert agent() == ("900", chunks) == replayed(agent)
    assert "private-words" not in runtape.load().path.read_text()


def test_a_secret_that_came_in_pieces_is_not_stored_in_pieces():
    chunks = [chunk(role="assistant", content="password=swo"), chunk("stop", content="rdfish")]

    @runtape.trace
    def agent():
        _, given = through_plain_http(httpx.Client(transport=transport(chunks)))
        return len(given), "".join(each["choices"][0]["delta"]["content"] for each in given)

    agent()
    count, text = replayed(agent)
    assert count == 2 and text.startswith("password=[REDACTED:") and text.endswith("]")
    assert "rdfish" not in runtape.load().path.read_text()


def test_ids_that_the_client_makes_up_anew_do_not_change_a_request():
    answer = {"model": "stand-in", "message": {"role": "assistant", "content": "Both are here."}, "done": True}
    http, results = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=answer))), ["A", "B"]

    @runtape.trace
    def agent():
        ids = {name: str(uuid.uuid4()) for name in "AB"}
        calls = [{"id": ids[name], "function": {"name": "look", "arguments": {"at": name}}} for name in "AB"]
        given = [{"role": "tool", "tool_call_id": ids[a], "content": b} for a, b in zip(results, "AB", strict=True)]
        messages = [{"role": "assistant", "tool_calls": calls}, *given]
        return http.post("http://127.0.0.1/api/chat", json=REQUEST | {"messages": messages, "stream": False}).json()

    agent()
    point = runtape.replay(runtape.load())
    assert point.resume(agent, live=False).value == answer
    results.reverse()  # each result now answers the other call
    with pytest.raises(runtape.ReplayMiss):
        point.resume(agent, live=False)


TEXTS = {
    "anthropic.messages": ("/v1/messages", ("delta", "text")),
    "openai.responses": ("/v1/responses", ("delta",)),
    "bedrock.converse": ("/model/stand-in/converse-stream", ("contentBlockDelta", "delta", "text")),
    "ollama.chat": ("/api/chat", ("message", "content")),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_taped_text_comes_in_its_own_fragments_in_any_format(name):
    wire, (route, path), fragments = wire_format(name), TEXTS[name], ["One ", "mom", "ent."]

    def text_in(event):
        with suppress(LookupError):
            return get_at(event, path)

    events = []
    for event in wire.events(wire.response_for(runtape.Reply(text="One moment."), "stand-in")):
        events += [with_changes(event, {path: text}) for text in fragments] if text_in(event) else [event]
    server = httpx.MockTransport(lambda _: httpx.Response(200, content=wire.framed(events, route)[1]))

    @runtape.trace
    def agent():
        body = httpx.Client(transport=server).post(f"http://127.0.0.1{route}", json=REQUEST | {"input": "Hi."}).content
        return [text_in(event) for event in wire.read_stream(body)]

    given = agent()
    assert list(filter(None, given)) == fragments and replayed(agent) == given
