"""What the HTTP layer costs, as ratios of CPU time within one run.

The server is a stand-in in another process, so only the client's work counts. Two client processes take turns at short
blocks of requests, so that both meet the same load. One is inside a run, and the other has never applied a seam. Each
figure is the median of those pairs' ratios. With --control neither is in a run, which shows the method's own noise.

    python benchmarks/http_overhead.py [--pairs 150] [--control]
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import socketserver
import statistics
import tempfile
import time
from contextlib import nullcontext

import aiohttp
import httpx
import openai
import requests
import urllib3

import runtape_sdk as runtape

BLOCK = 10
FORK = multiprocessing.get_context("fork")
ORDER = {"order": "A1", "lines": [{"sku": f"S{i}", "count": i, "note": "Leave it at the door."} for i in range(8)]}
MESSAGES = [{"role": "user", "content": "Where is order A1? " * 20}] * 10
CHOICE = {"index": 0, "message": {"role": "assistant", "content": "It is late."}, "finish_reason": "stop"}
ANSWER = json.dumps({"id": "a", "object": "chat.completion", "created": 0, "model": "m", "choices": [CHOICE]}).encode()


class Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        length = 0
        for line in self.rfile:
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
            elif line == b"\r\n":
                self.rfile.read(length)
                head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(ANSWER)
                self.wfile.write(head + ANSWER)
                length = 0


def serve_blocks(pipe, url, traced):
    """Gives the names of its blocks, and then the CPU time of each that it is asked for."""
    with asyncio.Runner() as runner, runtape.trace("benchmark") if traced else nullcontext():
        known = dict(blocks(url, runner))
        pipe.send(list(known))
        for name in iter(pipe.recv, None):
            start = time.process_time()
            known[name](BLOCK)
            pipe.send(time.process_time() - start)


def client(url, traced):
    ours, theirs = FORK.Pipe()
    FORK.Process(target=serve_blocks, args=(theirs, url, traced), daemon=True).start()
    return ours


def ratio(name, bare_client, traced_client, pairs):
    """The median ratio, the ends of its 95% interval, and a bare request's CPU time in microseconds."""
    ratios, bare = [], []
    for pair in range(pairs):
        took = {}
        for pipe in (bare_client, traced_client)[:: 1 if pair % 2 else -1]:
            pipe.send(name)
            took[pipe] = pipe.recv()
        ratios.append(took[traced_client] / took[bare_client])
        bare.append(took[bare_client] / BLOCK * 1e6)
    ratios.sort()
    reach = round(0.98 * pairs**0.5)
    ends = ratios[max(0, pairs // 2 - reach)], ratios[min(pairs - 1, pairs // 2 + reach)]
    return statistics.median(ratios), *ends, statistics.median(bare)


def repeated(send):
    return lambda count: [send() for _ in range(count)]


def blocks(url, runner):
    async def open_session():
        return aiohttp.ClientSession()

    async def by_aiohttp(count, method, body):
        for _ in range(count):
            async with session.request(method, orders, json=body) as response:
                await response.read()

    def on_loop(*request):
        return lambda count: runner.get_loop().run_until_complete(by_aiohttp(count, *request))

    orders, session = f"{url}/orders", runner.run(open_session())
    clients = {"httpx": httpx.Client(), "requests": requests.Session(), "urllib3": urllib3.PoolManager()}
    for method, body in (("GET", None), ("POST", ORDER)):
        for name, client in clients.items():
            yield f"{method}, {name}", repeated(lambda c=client, m=method, b=body: c.request(m, orders, json=b))
        yield f"{method}, aiohttp", on_loop(method, body)
    vendor, chat = openai.OpenAI(base_url=url, api_key="none"), {"model": "m", "messages": MESSAGES}
    yield "model call, openai", repeated(lambda: vendor.chat.completions.create(**chat))
    yield "model call, httpx", repeated(lambda: clients["httpx"].post(f"{url}/chat/completions", json=chat))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, default=150)
    parser.add_argument("--only", default="", help="Measure the rows whose name holds this.")
    parser.add_argument("--control", action="store_true", help="Compare two clients outside any run.")
    options = parser.parse_args()
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    FORK.Process(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as store:
        os.environ["RUNTAPE_DIR"] = store
        url = f"http://127.0.0.1:{server.server_address[1]}"
        clients = client(url, traced=False), client(url, traced=not options.control)
        names, _ = (pipe.recv() for pipe in clients)
        print(f"{'request':20} {'bare':>8}  ratio  95% interval")
        for name in names:
            if options.only in name:
                middle, low, high, bare = ratio(name, *clients, options.pairs)
                print(f"{name:20} {bare:5.0f} us  {middle:.3f}  {low:.3f} to {high:.3f}", flush=True)


if __name__ == "__main__":
    main()
