"""A client that we have never heard of is recorded, rerun and replayed, over each HTTP library."""

import gzip
import inspect
import json
import socket
import sys
import threading
import types
from unittest import mock

import aiohttp
import httpx
import pytest
import requests
import urllib3
import wrapt
from requests.adapters import HTTPAdapter

import runtape_sdk as runtape
from runtape_integrations import http
from runtape_sdk.integrations import Seam
from runtape_sdk.testing import StandIn, text_reply
from runtape_sdk.wire.framing import sse_events
from tests.http.clients import POSTS
from tests.support.anthropic_server import AnthropicServer
from tests.support.provider_server import KEY

each_library = pytest.mark.parametrize("post", POSTS.values(), ids=POSTS)
ASKED = {"model": "stand-in", "max_tokens": 50, "messages": [{"role": "user", "content": "Is order 5 late?"}]}
HEADERS = {"x-api-key": KEY, "anthropic-version": "2023-06-01", "x-team": "blue", "content-type": "application/json"}


@pytest.fixture
def server():
    with AnthropicServer(lambda chat: text_reply("Brief." if "Be brief" in json.dumps(chat) else "It is late.")) as it:
        it.route = f"http://127.0.0.1:{it._server.server_port}/v1/messages"
        yield it


def text_in(body):
    if body.startswith(b"{"):
        return json.loads(body)["content"][0]["text"]
    return "".join(event.get("delta", {}).get("text", "") for event in sse_events(body))


def models(run=None):
    return [step for step in (run or runtape.load()).steps if step.kind == "model"]


@each_library
@pytest.mark.parametrize("stream", [False, True])
def test_a_call_is_one_step_that_is_replayed_edited_and_rerun(server, store, post, stream):
    @runtape.trace
    def agent():
        return text_in(post(f"{server.route}?tenant=secret-tenant-token", ASKED | {"stream": stream}, HEADERS)[1])

    assert agent() == "It is late."
    (step,) = models()
    assert (step.endpoint.format, step.reply.text, step.notes) == ("anthropic.messages", "It is late.", ())
    point = runtape.replay(step)

    offline = point.resume(agent, live=False)
    assert (offline.value, offline.requests, len(server.requests)) == ("It is late.", (), 1)
    live = point.resume(agent, prompt="Be brief.")
    assert (live.value, live.bill.samples, len(models(live))) == ("Brief.", 1, 1)
    assert [reply.text for reply in point.sample(1).replies] == ["It is late."]

    assert {(sent["x-api-key"], sent["x-team"]) for sent in server.headers} == {(KEY, "blue")}
    assert set(server.paths) == {"/v1/messages?tenant=secret-tenant-token"} and len(server.paths) == 3
    stored = b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())
    assert KEY.encode() not in stored and b"secret-tenant-token" not in stored


@each_library
def test_an_error_and_the_agents_own_retry_come_back_from_the_tape(server, post):
    answers = iter([(529, {"error": {"message": "Overloaded."}})])
    server.interfere = lambda _: next(answers, None)

    @runtape.trace
    def agent():
        (first, complaint), (second, body) = (post(server.route, ASKED, HEADERS) for _ in range(2))
        return first, json.loads(complaint), second, text_in(body)

    recorded = agent()
    assert recorded == (529, {"error": {"message": "Overloaded."}}, 200, "It is late.")
    assert [step.error and "HTTP 529" in step.error for step in models()] == [True, None]
    assert runtape.replay(runtape.load()).resume(agent, live=False).value == recorded
    assert len(server.requests) == 2


@each_library
@pytest.mark.parametrize("fault", ["no server", "cut short"])
def test_a_failed_connection_fails_in_the_same_way_again(server, post, fault):
    server.after_chunk = lambda number: number < 3

    @runtape.trace
    def agent(url):
        try:
            post(url, ASKED | {"stream": True}, HEADERS)
        except Exception as error:
            return type(error)

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        raised = agent(
            f"http://127.0.0.1:{unused.getsockname()[1]}/v1/messages" if fault == "no server" else server.route
        )
    sent = len(server.requests)
    assert raised is not None and models()[0].error
    assert runtape.replay(runtape.load()).resume(agent, live=False).value is raised
    assert len(server.requests) == sent


@each_library
def test_a_compressed_answer_is_read(post):
    class Compressing(StandIn):
        def _respond(self, handler, request):
            data = gzip.compress(json.dumps(self._complete(request)).encode())
            handler.send_response(200)
            handler.send_header("Content-Encoding", "gzip")
            handler.send_header("Content-Length", str(len(data)))
            handler.end_headers()
            handler.wfile.write(data)

    with Compressing(lambda _: text_reply("Late. " * 200)) as server, runtape.trace("agent"):
        assert b"Late." in post(f"{server.base_url}/chat/completions", ASKED, HEADERS)[1]
    assert models()[0].reply.text == "Late. " * 200


@pytest.mark.parametrize("how", ["by urllib3", "announced in a header"])
def test_a_clients_own_retries_are_one_step(server, how):
    answers = iter([(503, {}), (503, {})])
    server.interfere = lambda _: next(answers, None)

    @runtape.trace
    def agent():
        with requests.Session() as session:
            if how == "by urllib3":
                retry = urllib3.Retry(2, status_forcelist=[503], allowed_methods=None)
                session.mount("http://", HTTPAdapter(max_retries=retry))
            for count in "012":
                if response := session.post(
                    server.route, json=ASKED, headers=HEADERS | {"x-stainless-retry-count": count}
                ):
                    break
        return text_in(response.content)

    assert agent() == "It is late."
    (step,) = models()
    assert (step.error, step.attributes["runtape.attempts"]) == (None, 3)
    assert runtape.replay(step).resume(agent, live=False).value == "It is late." and len(server.requests) == 3


def test_a_stream_is_not_held_back_and_one_that_is_left_keeps_what_came(server):
    read = threading.Event()
    server.after_chunk = lambda number: number < 3 or read.wait(20)
    with (
        runtape.trace("agent"),
        requests.post(server.route, json=ASKED | {"stream": True}, headers=HEADERS, stream=True) as it,
    ):
        assert any(b"text_delta" in line for line in it.iter_lines())
    read.set()
    assert models()[0].reply.text == "It is " and "not read to its end" in models()[0].notes[0]


def test_a_rerun_goes_through_the_clients_own_transport_and_renews_its_token():
    tokens, seen = iter(["first", "second"]), []

    def sign_in(request):
        request.headers["authorization"] = next(tokens)
        return request

    def answer(request):
        seen.append(request.headers["authorization"])
        return httpx.Response(200, json={"choices": [{"message": text_reply("Late."), "finish_reason": "stop"}]})

    with runtape.trace("agent"), httpx.Client(transport=httpx.MockTransport(answer), auth=sign_in) as client:
        client.post("https://models.invalid/v1/chat/completions", json=ASKED)
    assert runtape.replay(models()[0]).sample(1).replies[0].text == "Late." and seen == ["first", "second"]


def test_an_applications_own_route_is_not_taken_for_a_model(server):
    server.interfere = lambda _: (200, {})
    with runtape.trace("agent"):
        requests.post(server.route, json={"to": "+15550100", "body": "Your order is late."})
    assert [(step.kind, step.notes) for step in runtape.load().steps] == [("agent", ())]


@pytest.mark.parametrize("seam", http.INTEGRATION.seams, ids=lambda seam: f"{seam.module}.{seam.attribute}")
def test_canary_each_seam_is_there(seam):
    assert seam.exists()


def test_canary_the_libraries_take_what_the_seams_give_them():
    urlopen = list(inspect.signature(urllib3.HTTPConnectionPool.urlopen).parameters)[1:]
    assert tuple(urlopen[: len(http.on_urllib3._POSITIONAL)]) == http.on_urllib3._POSITIONAL
    assert {"method", "middlewares"} <= inspect.signature(aiohttp.ClientSession._request).parameters.keys()
    assert inspect.iscoroutinefunction(aiohttp.StreamReader._wait) and hasattr(aiohttp.ClientRequest, "update_body")
    assert aiohttp.JsonPayload({"a": 1})._value == b'{"a": 1}'
    assert hasattr(httpx.Client, "_transport_for_url")


def test_another_tracers_wrapper_is_called_whether_it_lies_above_or_beneath_a_plain_seam():
    class Client:
        def send(self, text):
            return [text]

    def adding(word):
        return lambda wrapped, _client, args, kwargs: [*wrapped(*args, **kwargs), word]

    library = types.ModuleType("library")
    library.Client = Client
    wrapt.wrap_function_wrapper(library, "Client.send", adding("beneath"))
    with mock.patch.dict(sys.modules, library=library):
        Seam("library", "Client.send", adding("ours"), "calls", plain=True).apply()
    wrapt.wrap_function_wrapper(library, "Client.send", adding("above"))
    assert Client().send("sent") == ["sent", "beneath", "ours", "above"]
