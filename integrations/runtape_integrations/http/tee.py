"""Copies a response's body as the agent reads it."""

import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator

from runtape_sdk.integrations import ModelCall


class Copy:
    """The call ends when the body is read, closed, broken or dropped, whichever comes first."""

    def __init__(
        self,
        call: ModelCall,
        decode: Callable[[bytes], bytes],
        end: Callable[[bytes, BaseException | None], None] | None = None,
    ) -> None:
        self.chunks: list[bytes] = []
        self.decode = decode
        self._call, self._end, self._ended = call, end or call.end, False
        call.stream(self.body)

    def end_with(self, reader: object) -> None:
        weakref.finalize(reader, self.end)

    def along(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Hands on the chunks, and copies each."""
        try:
            for chunk in chunks:
                self.chunks.append(chunk)
                yield chunk
        except BaseException as error:
            self.end(error)
            raise
        self.end()

    async def along_async(self, stream: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        chunks = aiter(stream)
        try:
            async for chunk in chunks:
                self.chunks.append(chunk)
                yield chunk
        except BaseException as error:
            self.end(error)
            if isinstance(error, GeneratorExit) and hasattr(chunks, "aclose"):
                await chunks.aclose()
            raise
        self.end()

    def body(self) -> bytes:
        return self.decode(b"".join(self.chunks))

    def end(self, error: BaseException | None = None) -> None:
        ended, self._ended = self._ended, True  # the call itself may be open again, for a retry
        if not (ended or self._call.ended):
            self._end(self.body(), error)
            self.chunks.clear()
