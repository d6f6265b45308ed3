import gc
import os
import socket

import pytest
from hypothesis import settings

from runtape_sdk.api.store import _opened
from runtape_sdk.engine import pacing
from tests.support.clock import SkippingClock

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before numpy loads: its idle threads spin, and slow the other workers
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
VENDORS = ("OPENAI_", "AZURE_OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_", "OLLAMA_")


def pytest_collection_finish():
    gc.freeze()  # otherwise each full collection walks all that the frameworks have imported


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own store, no real key, no framework exporter, and no way off this machine."""
    for name in list(os.environ):
        if name.startswith((*VENDORS, "RUNTAPE_", "OTEL_", "LANGSMITH_", "LANGCHAIN_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("RUNTAPE_DIR", str(tmp_path / "store"))
    monkeypatch.setenv("RUNTAPE_STRICT", "1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setattr(pacing, "CLOCK", SkippingClock())
    monkeypatch.chdir(tmp_path)
    _opened.clear()  # runs from earlier tests that the garbage collector has not yet reached
    resolve = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host not in (None, "localhost", "127.0.0.1", "::1", b"localhost", b"127.0.0.1"):
            pytest.fail(f"A test tried to reach {host}.")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def collector(monkeypatch):
    from tests.support.collector import collecting

    monkeypatch.setattr("runtape_sdk.capture.own_errors._warned", set())
    with collecting() as server:
        yield server


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and gives its exit code, output and errors."""
    from runtape_sdk.cli import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return int(stop.value.code or 0), printed.out, printed.err

    return run
