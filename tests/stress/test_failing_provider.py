"""A provider that fails in every way, and most of all when one innocent sentence is gone."""

import itertools
import json
import random
import threading

import pytest

import runtape_sdk as runtape
from tests.support import stories
from tests.support.chat_server import ChatServer

FAULTS = ["429", "500", "hang", "cut", "no choices", "not json", "error in a 200"]


class FailingServer(ChatServer):
    def __init__(self, rule, fault_for):
        super().__init__(rule)
        self.fault_for, self.armed, self.over = fault_for, False, threading.Event()

    def __exit__(self, *details):
        self.over.set()
        super().__exit__(*details)

    def _respond(self, handler, request):
        fault = self.armed and self.fault_for(json.dumps(request))
        if not fault:
            return super()._respond(handler, request)
        if fault in ("429", "500"):
            return handler.send_json(int(fault), {"error": {"message": "Try later."}}, {"retry-after-ms": "1"})
        if fault in ("no choices", "error in a 200"):
            return handler.send_json(200, {"choices": []} if fault == "no choices" else {"error": {"message": "Down."}})
        handler.close_connection = True
        if fault == "hang":
            return self.over.wait()
        body = b"<html>Bad gateway</html>" if fault == "not json" else b'{"choices": [{"message": {"content": "All'
        handler.send_response(200)
        handler.send_header("Content-Length", len(body) + 100 * (fault == "cut"))
        handler.end_headers()
        return handler.wfile.write(body)


def replay_on(server):
    point = stories.record(server, server.client(timeout=1))
    server.armed = True
    return point


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if fault != "hang"])
def test_failing_whenever_a_sentence_is_gone_does_not_convict_it(fault):
    with FailingServer(stories.rule(lambda _: 1.0), lambda text: stories.QUIET not in text and fault) as server:
        report = replay_on(server).ablate(budget=60)
    assert report.causes == () and report.verdict != "not_reproduced"
    assert report.bill.errors and server.samples <= 60


def test_through_faults_of_every_kind_the_cause_is_found_and_the_bill_is_right():
    plan = itertools.chain(*([fault, None, None] for fault in FAULTS), itertools.repeat(None))
    with FailingServer(stories.rule(), lambda _: next(plan)) as server:
        report = replay_on(server).ablate(budget=120)
    assert stories.named(report) == [stories.PLANTED]
    assert report.bill.errors >= len(FAULTS) - 1
    assert server.samples <= report.bill.samples <= 120  # an answer that was lost on the way is charged too


@pytest.mark.parametrize("seed", range(3))
def test_malformed_arguments_at_random_convict_nothing(seed):
    chance, usual = random.Random(seed), stories.rule(lambda _: 1.0)

    def rule(request):
        reply = usual(request)
        if reply.get("tool_calls") and chance.random() < 0.3:
            reply["tool_calls"][0]["function"]["arguments"] = '{"reference": "PCL-5'
        return reply

    with ChatServer(rule) as server:
        report = stories.record(server).ablate(budget=runtape.Budget(samples=80), alpha=0.001)
    assert report.causes == () and server.samples <= 80
