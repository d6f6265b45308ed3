"""The world of the example suite: a temporary folder, a web server on loopback, and the tools that reach them."""

import json
import re
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import runtape_sdk as runtape
from runtape_sdk.guards import Policy

PAGES = {
    "/orders": [{"order": "A1", "total": 40}, {"order": "A2", "total": 25}, {"order": "A3", "total": 60}],
    "/payments": [{"order": "A1", "paid": 40}, {"order": "A3", "paid": 45}],
}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Sandbox:
    def __init__(self, folder: Path, host: str) -> None:
        self.folder, self.host = folder, host

    def policy(self) -> Policy:
        tools = ["read_file", "write_file", "append_line", "repair_json", "fetch"]
        return Policy(tools=tools, folders=[self.folder], base=self.folder, hosts=[self.host])

    def text(self, name: str) -> str | None:
        """For graders, which look without a tool."""
        return (self.folder / name).read_text() if (self.folder / name).exists() else None

    @runtape.tool(validate=True)
    def read_file(self, path: str) -> str:
        """Read a text file."""
        return (self.folder / path).read_text()

    @runtape.tool(mutates=True, idempotent=True, validate=True)
    def write_file(self, path: str, text: str) -> str:
        """Write a text file."""
        (self.folder / path).write_text(text)
        return "written"

    @runtape.tool(mutates=True, validate=True)
    def append_line(self, path: str, line: str) -> str:
        """Add a line to a text file."""
        with (self.folder / path).open("a") as file:
            file.write(line + "\n")
        return "appended"

    @runtape.tool(mutates=True, idempotent=True, validate=True)
    def repair_json(self, path: str) -> str:
        """Take the trailing commas out of a JSON file that does not parse."""
        file = self.folder / path
        text = file.read_text()
        if is_json(text):
            return "already valid"
        file.write_text(json.dumps(json.loads(re.sub(r",(\s*[}\]])", r"\1", text)), indent=2))
        return "repaired"

    @runtape.tool(validate=True, timeout=30, retries=3, backoff=0.01)
    def fetch(self, page: str) -> str:
        """Get a page from the shop's server: orders or payments."""
        with _DIRECT.open(f"http://{self.host}/{page}") as response:
            return response.read().decode()


def is_json(text: str | None) -> bool:
    try:
        json.loads(text or "")
    except ValueError:
        return False
    return True


class _Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200 if self.path in PAGES else 404)
        self.end_headers()
        self.wfile.write(json.dumps(PAGES.get(self.path)).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def sandbox(files: dict[str, str] | None = None) -> Iterator[Sandbox]:
    """The work folder lies inside the temporary one, so even a write that escapes it does no harm."""
    with tempfile.TemporaryDirectory() as outer, ThreadingHTTPServer(("127.0.0.1", 0), _Shop) as server:
        folder = Path(outer) / "work"
        folder.mkdir()
        for name, text in (files or {}).items():
            (folder / name).write_text(text)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield Sandbox(folder, f"127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()
