"""The text of a file, however it was saved."""

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

from runtape_sdk.core.errors import UnreadableFile

MAX_FILE_BYTES = 2**30
_CHUNK = 2**20
_NOT_TEXT = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zX": "xz", b"BZh9": "bzip2"}


def read_text(path: Path) -> tuple[str, bool]:
    """The text, and whether it is all there. Bytes that are not text become lone surrogates."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise _too_large(path, "is")
        with path.open("rb") as file:
            data = b"".join(_limited(iter(lambda: file.read(_CHUNK), b""), path, "is"))
    except OSError as error:
        raise UnreadableFile(f"Cannot read {path}: {error.strerror or error}.") from error
    whole = True
    if data.startswith(b"\x1f\x8b"):
        data, whole = _decompressed(data, path)
    if archive := _NOT_TEXT.get(data[:4]):
        raise UnreadableFile(f"{path} is a {archive} archive. Unpack it first; only gzip is read as it is.")
    encoding = json.detect_encoding(data)
    if not encoding.startswith("utf-8"):
        data = data[: len(data) - len(data) % (2 if "16" in encoding else 4)]  # cut off within its last character
    try:
        text = data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass")
    except UnicodeDecodeError as error:
        raise UnreadableFile(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error
    return text if "\n" in text else text.replace("\r", "\n"), whole


def _decompressed(data: bytes, path: Path) -> tuple[bytes, bool]:
    whole = True

    def chunks() -> Iterator[bytes]:
        nonlocal whole
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            try:
                yield from iter(lambda: file.read1(_CHUNK), b"")
            except EOFError:
                whole = False
            except (OSError, zlib.error) as error:
                # Unlike a cut, this can leave wrong text anywhere in what came out.
                raise UnreadableFile(f"Cannot read {path}: its gzip data is damaged ({error}).") from error

    for _ in _limited(chunks(), path, "unpacks to"):  # measured first, so that a refusal takes no memory
        pass
    return b"".join(chunks()), whole


def _limited(chunks: Iterator[bytes], path: Path, verb: str) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > MAX_FILE_BYTES:
            raise _too_large(path, verb)
        yield chunk


def _too_large(path: Path, verb: str) -> UnreadableFile:
    return UnreadableFile(f"{path} {verb} more than {MAX_FILE_BYTES >> 20:,} MiB, which is the limit. Split it.")
