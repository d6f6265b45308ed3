#!/usr/bin/env python3
"""Files past each limit, opened by the command line under a cap on memory and on CPU time. Linux only."""

import gzip
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from runtape_sdk.store.documents import MAX_LINE_LENGTH
from runtape_sdk.store.text import MAX_FILE_BYTES

MEMORY, SECONDS = 2**30, 20


def too_large(path: Path) -> None:
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)


def too_long(path: Path) -> None:
    path.write_bytes(b'{"role": "user", "content": "%b"}\n' % (b"a" * MAX_LINE_LENGTH))


FILES: dict[str, Callable[[Path], object]] = {
    "file size": too_large,
    "gzip of 16 GiB": lambda path: path.write_bytes(gzip.compress(b" " * 2**24) * 2**10),
    "line length": too_long,
    "300 levels": lambda path: path.write_text("[" * 300 + "]" * 300),
    "a million levels": lambda path: path.write_text("[" * 10**6 + "]" * 10**6),
}


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))


def main() -> None:
    refused = []
    for name, write in FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, "log.json"))
            before = os.times()
            command = [sys.executable, "-m", "runtape_sdk", "show", "log.json"]
            done = subprocess.run(command, cwd=folder, preexec_fn=cap, capture_output=True, text=True, check=False)
            seconds = sum(os.times()[2:4]) - sum(before[2:4])
        refused.append(done.returncode == 2 and "limit" in done.stderr)
        print(json.dumps({"file": name, "cpu_seconds": round(seconds, 1), "said": done.stderr.strip()[-200:]}))
    sys.exit(0 if all(refused) else 1)


if __name__ == "__main__":
    main()
