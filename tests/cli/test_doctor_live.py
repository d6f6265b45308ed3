"""`doctor --live` against stand-in servers, each with one habit that it must find."""

import itertools
import json
import secrets
from types import SimpleNamespace

import pytest

import runtape_sdk as runtape
from runtape_sdk.testing import call_reply, text_reply
from tests.support.anthropic_server import AnthropicServer
from tests.support.chat_server import ChatServer
from tests.support.responses_server import ResponsesServer

HEALTHY = {"repeated replies": "no", "n": "yes", "log-probabilities": "yes", "truncation": "no", "caching": "yes"}


def refuse(status, message):
    return status, {"error": {"message": message}}


def behaving(habit):
    numbers, prompts, kept = itertools.count(), set(), {}

    def answer(request):
        text, count = request["messages"][0]["content"], request.get("n", 1)
        words = len(text.split())
        refusals = {
            "refuses n": count > 1 and refuse(500, "Only one completion choice is allowed"),
            "refuses logprobs": "logprobs" in request and refuse(403, "You may not request logprobs."),
            "small context": words > 2000 and refuse(400, "The request exceeds the available context size."),
            "low rate limit": words > 2000 and refuse(413, "Request too large on tokens per minute."),
            "reasons": "max_tokens" in request and refuse(400, "Use 'max_completion_tokens' instead of 'max_tokens'."),
        }
        if refusal := refusals.get(habit):
            return refusal
        choices = []
        for _ in range(1 if habit == "ignores n" else count):
            said = text_reply("A newt." if habit == "greedy" else f"Newt {next(numbers)}.")
            said = text_reply("") if request.get("max_completion_tokens", 999) < 100 else said
            tokens = {"content": [{"token": "a", "logprob": 0.0}]} if "logprobs" in request else None
            choices.append({"message": call_reply("paint") if "tools" in request else said, "logprobs": tokens})
        read = min(words + 9, 4096) if habit == "truncates" else words + 9
        cached = read - 1 if text in prompts and habit != "silent cache" else 0
        prompts.add(text)
        usage = {"prompt_tokens": read, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": cached}}
        name = "the-same-1a2b3c4d" if habit == "constant id" else f"id-1a2b3c{secrets.token_hex(6)}"
        response = {"id": name, "choices": choices} | ({} if habit == "no usage" else {"usage": usage})
        return 200, kept.setdefault(json.dumps(request), response) if habit == "copies" else response

    return answer


@pytest.fixture(scope="module")
def shared():
    with ChatServer() as running:
        yield running


@pytest.fixture
def server(shared):
    shared.interfere = behaving("healthy")
    shared.requests.clear()
    return shared


def examine(cli, server, *flags):
    return cli("doctor", "--live", "--base-url", server.base_url, "--model", "stand-in", *flags)


def answers(out):
    return {trait["topic"]: trait["answer"] for trait in json.loads(out)["traits"]}


@pytest.mark.parametrize(
    ("habit", "found", "code"),
    [
        ("constant id", {}, 0),
        ("reasons", {}, 0),
        ("small context", {}, 0),
        ("ignores n", {"n": "no"}, 0),
        ("refuses n", {"n": "no"}, 0),
        ("refuses logprobs", {"log-probabilities": "no"}, 0),
        ("truncates", {"truncation": "yes"}, 1),
        ("low rate limit", {"truncation": "could not tell"}, 0),
        ("silent cache", {"caching": "could not tell"}, 0),
        ("no usage", {"truncation": "could not tell", "caching": "could not tell"}, 0),
        ("copies", {"repeated replies": "yes"}, 1),
        ("greedy", {"repeated replies": "yes"}, 1),
    ],
)
def test_each_habit_is_found_and_nothing_else(cli, server, habit, found, code):
    server.interfere = behaving(habit)
    exit_code, out, _ = examine(cli, server, "--yes", "--json")
    assert (answers(out), exit_code) == (HEALTHY | found, code)
    assert ("were copies" in out) == (habit == "copies")


@pytest.mark.parametrize(("is_by_chance", "answer"), [(False, "yes"), (True, "could not tell")])
def test_a_silent_cache_shows_in_time_only_if_a_new_prompt_is_slow_again(
    cli, server, monkeypatch, is_by_chance, answer
):
    silent, read, seconds = behaving("silent cache"), set(), []

    def timed(request):
        text = request["messages"][0]["content"]
        if len(text) > 1000 and text not in read and not (is_by_chance and read):
            read.add(text)
            seconds.append(30)
        return silent(request)

    server.interfere = timed
    monkeypatch.setattr("runtape_sdk.features.doctor.time", SimpleNamespace(monotonic=lambda: sum(seconds)))
    assert answers(examine(cli, server, "--yes", "--json")[1]) == HEALTHY | {"caching": answer}


def test_nothing_is_sent_without_consent(cli, server, monkeypatch):
    code, _, said = examine(cli, server)
    assert code == 2 and server.base_url in said and "30,000 tokens" in said and "--yes" in said
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: False)
    assert examine(cli, server)[0] == 2 and not server.requests
    monkeypatch.setattr("typer.confirm", lambda *_, **__: True)
    assert "n=2 gave 2 replies" in examine(cli, server)[1]


def test_a_wrong_key_says_how_to_sign_in(cli, server):
    server.interfere = lambda _: refuse(401, "Who are you?")
    code, _, said = examine(cli, server, "--yes")
    assert code == 2 and "--key-variable" in said and len(server.requests) == 1


def test_the_budget_holds(cli, server, monkeypatch):
    monkeypatch.setattr("runtape_sdk.features.doctor._TOKENS", 3000)
    code, out, _ = examine(cli, server, "--yes", "--json")
    assert code == 3 and answers(out) == HEALTHY | {"truncation": "could not tell", "caching": "could not tell"}
    assert len(str(server.requests)) < 3000


@pytest.mark.parametrize("kind", [AnthropicServer, ResponsesServer])
def test_by_default_it_asks_where_the_latest_run_did_and_sends_none_of_it(cli, kind):
    numbers, private = itertools.count(), [{"role": "user", "content": "A private matter."}]
    with kind(lambda _: text_reply(f"Newt {next(numbers)}.")) as server:
        with runtape.trace():
            if kind is AnthropicServer:
                server.client().messages.create(model="claude-stand-in", max_tokens=9, messages=private)
            else:
                server.client().responses.create(model="stand-in", input=private)
        _, out, _ = cli("doctor", "--live", "--yes", "--json")
    assert answers(out).items() >= {"repeated replies": "no", "n": "no"}.items() and not server.refusals
    assert "private" not in str(server.requests[1:])
    assert ("cache_control" in str(server.requests[-1])) == (kind is AnthropicServer)
