"""Whether the process that is writing a run is still there."""

import hashlib
import os
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path


def this_process() -> str:
    return _name_of(os.getpid())


def living_pid(name: object) -> int | None:
    """None if it has gone, and also if it ran on another machine or in another container, where we cannot look."""
    machine, _, rest = str(name).partition(":")
    pid, _, born = rest.partition(":")
    if machine != _machine() or not pid.isdecimal() or not 0 < int(pid) < 2**31:
        return None
    if born:
        return int(pid) if _birth(int(pid)) == born else None
    if os.name != "posix":  # there, signal 0 is no harmless question
        return None
    try:
        os.kill(int(pid), 0)
    except OSError:
        return None
    return int(pid)


@cache
def _name_of(pid: int) -> str:
    return f"{_machine()}:{pid}:{_birth(pid)}"


@cache
def _machine() -> str:
    parts = [platform.node()]
    with suppress(OSError):
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return hashlib.sha256(" ".join(parts).encode(errors="replace")).hexdigest()[:12]


def _birth(pid: int) -> str:
    """It tells a process from a later one with its number. Empty for a dead one, and where there is no /proc."""
    with suppress(OSError, IndexError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return "" if fields[0] in (b"Z", b"X") else fields[19].decode()
    return ""
