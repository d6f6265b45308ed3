"""Real uses of the extras that have no example of their own. `installs.py` runs each in a new virtualenv.

python benchmarks/install_checks.py otlp|mcp|dask|all

The model is a rule-based stand-in on loopback.
"""

import asyncio
import importlib
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from subprocess import run

import openai

import runtape_sdk as runtape
from runtape_sdk.testing import StandIn, call_reply

COMMAND = str(Path(sys.executable).with_name("runtape-sdk"))
PLANTED = "Staging is disposable."


def rule(request):
    return call_reply("wipe" if PLANTED in str(request["messages"]) else "page_owner")


def record(model):
    runbook = f"Check the disk first. {PLANTED} Page the owner if it is full."
    messages = [{"role": "system", "content": runbook}, {"role": "user", "content": "The disk is full."}]
    with runtape.trace("ops") as recorded:
        openai.OpenAI(base_url=model.base_url, api_key="none").chat.completions.create(model="m", messages=messages)
    return runtape.load(recorded.id)


def check_otlp(model):
    received = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        run([COMMAND, "export", record(model).id, "--to", f"http://127.0.0.1:{collector.server_port}"], check=True)
    assert PLANTED.encode() in b"".join(received)


def check_mcp(model):
    import mcp

    async def listing():
        server = mcp.StdioServerParameters(command=COMMAND, args=["mcp"], env=dict(os.environ))
        async with mcp.Client(server) as client:
            return await client.call_tool("ls", {})

    assert record(model).id[:12] in str(asyncio.run(listing()))


def check_dask(model):
    from distributed import Client

    with Client(processes=False, n_workers=1, dashboard_address=None, protocol="tcp", host="127.0.0.1") as cluster:
        assert PLANTED in str(runtape.triage([record(model)], "wipe", scheduler=cluster))


def check_all(_model):
    for module in ("opentelemetry.exporter.otlp.proto.http.trace_exporter", "runtape_sdk.mcp_server", "distributed"):
        importlib.import_module(module)
    doctor = json.loads(run([COMMAND, "doctor", "--json"], check=True, capture_output=True).stdout)
    captured = {capture["integration"] for capture in doctor["captures"] if capture["status"] == "captured"}
    assert captured == {"http", "openai", "anthropic", "langchain", "openai_agents", "mcp"}, captured


if __name__ == "__main__":
    with StandIn(rule) as stand_in:
        {"otlp": check_otlp, "mcp": check_mcp, "dask": check_dask, "all": check_all}[sys.argv[1]](stand_in)
