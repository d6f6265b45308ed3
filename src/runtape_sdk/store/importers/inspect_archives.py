"""Opens Inspect AI's `.eval` files, which are zip archives of JSON, as the one object that its `.json` logs hold."""

import io
import sys
import zlib
from pathlib import Path
from typing import Any

from runtape_sdk.core.errors import UnreadableFile
from runtape_sdk.store import text
from runtape_sdk.store.documents import Document

_HEADERS = ("header.json", "_journal/start.json")  # an evaluation that was cut short has only the second
_CONVERT = "Convert it with `inspect log convert --to json`."


def scan(path: Path) -> tuple[list[Document], list[str]] | None:
    """The log, and the entries that cannot be read. None if the file is no such archive."""
    if sys.version_info >= (3, 14):
        import zipfile

        from compression.zstd import ZstdError
    else:  # Inspect compresses with Zstandard
        from backports.zstd import ZstdError, zipfile

    damage = (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, OSError, RuntimeError, ValueError)
    try:
        archive = zipfile.ZipFile(path) if path.is_file() else None
    except damage:
        if path.suffix == ".eval":
            raise UnreadableFile(f"{path} is an Inspect AI log that breaks off, or is still being written.") from None
        return None
    if archive is None:
        return None
    problems: list[str] = []

    def value_of(name: str) -> Any:
        try:
            source = text.decode(io.BytesIO(archive.read(name))).read()
        except damage as error:
            problems.append(f"its entry {name} cannot be unpacked ({error})")
            return None
        value = text.value_at(source, text.next_value(source, 0))[0]
        if isinstance(value, text.Damaged):
            problems.append(f"in its entry {name}, {value}")
        return value

    with archive:
        entries = {entry.filename: entry for entry in archive.infolist()}  # a sample that was run again is there twice
        if not any(name in entries for name in _HEADERS):
            return None
        samples = [name for name in entries if name.startswith("samples/") and name.endswith(".json")]
        if sum(entry.file_size for entry in entries.values()) > text.MAX_FILE_BYTES:
            raise UnreadableFile(f"{path} unpacks to more than {text.MAX_FILE_BYTES >> 20:,} MiB, which is the limit.")
        if any(name.endswith("/sample.json") for name in samples):
            raise UnreadableFile(f"{path} is an Inspect AI log with samples in chunks, which is not read. {_CONVERT}")
        headers = (value_of(name) for name in _HEADERS if name in entries)
        header = next((each for each in headers if isinstance(each, dict)), {})
        found = [sample for sample in map(value_of, samples) if isinstance(sample, dict)]
    found.sort(key=_order)
    return [Document(1, {"version": 2, "eval": {}, "plan": {}} | header | {"samples": found})], problems


def _order(sample: dict[str, Any]) -> tuple[str, str]:
    """A sample's place in a `.json` log. An archive has its samples in the order in which they ended."""
    epoch, name = (
        f"{sample.get(key):020}" if type(sample.get(key)) is int else str(sample.get(key)) for key in ("epoch", "id")
    )
    return epoch, name
