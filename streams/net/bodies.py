"""Reads a body a piece at a time, so that its limit holds before a bomb is inflated."""

from collections.abc import Iterator

from isal import isal_zlib as zlib  # twice as fast as the standard library's

from streams.net.outcomes import Trouble

ACCEPTED_ENCODINGS = "gzip"
_PIECE = 256 << 10
_GZIP = 16 + zlib.MAX_WBITS


class BadBody(Exception):
    def __init__(self, kind: Trouble, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


class Body:
    """Decodes one body. Raises `BadBody` once it passes `limit` bytes, as sent or as decoded."""

    def __init__(self, encoding: str, limit: int) -> None:
        encoding = encoding.strip().lower()
        if encoding not in ("", "identity", "gzip", "x-gzip"):
            raise BadBody(Trouble.UNREADABLE, "the answer is in an encoding that was not asked for")
        self._inflater = zlib.decompressobj(_GZIP) if "gzip" in encoding else None
        self._limit = limit
        self._received = 0
        self.size = 0

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        self._received += len(chunk)
        self._check(self._received - _PIECE)  # gzip can go on for ever and yield nothing
        for piece in self._decode(chunk):
            self.size += len(piece)
            self._check(self.size)
            yield piece

    def finish(self) -> None:
        if self._received and self._inflater and not self._inflater.eof:
            raise BadBody(Trouble.CUT, "the compressed answer was cut short")

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise BadBody(Trouble.TOO_LARGE, f"the answer is over the limit of {self._limit} bytes")

    def _decode(self, chunk: bytes) -> Iterator[bytes]:
        if self._inflater is None:
            yield chunk
            return
        piece = b""
        while chunk or (len(piece) == _PIECE and not self._inflater.eof):
            if self._inflater.eof:  # gzip may have several members
                self._inflater = zlib.decompressobj(_GZIP)
            try:
                piece = self._inflater.decompress(chunk, _PIECE)
            except zlib.error:  # type: ignore[misc]  # its stub calls the class an instance
                raise BadBody(Trouble.UNREADABLE, "the answer is not valid gzip") from None
            inflater = self._inflater
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            yield piece
