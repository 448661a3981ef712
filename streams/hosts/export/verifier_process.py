"""The program that verifies large exports: a request a line in, a response a line out.

It ends as soon as its input does, even in the middle of an export, so it cannot outlive a worker
that was killed.
"""

import gc
import mmap
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO

from pydantic import BaseModel

from streams.hosts.export.block_file import open_blocks
from streams.hosts.export.paging import ExportSpec, Keep, Report, paginate, paginate_ranges

_LENGTH_BYTES = 4


class VerifyRequest(BaseModel):
    order: ExportSpec
    car: Path  # or the file of blocks of a read by ranges
    pages: Path


class VerifyResponse(BaseModel):
    """A report, or else why the disk did not allow one."""

    report: Report | None = None
    disk_error: str = ""


def read_pages(file: BinaryIO, size: int) -> Iterator[bytes]:
    """The next pages, until they come to `size` bytes."""
    while size > 0 and (length := int.from_bytes(file.read(_LENGTH_BYTES))):
        size -= length
        yield file.read(length)


def serve(
    request: VerifyRequest, on_page: Callable[[bytes], None] = lambda _page: None
) -> VerifyResponse:
    """`on_page` may raise, to end the work."""
    try:
        with request.pages.open("wb") as pages:

            def keep(page: bytes) -> None:
                on_page(page)
                pages.writelines((len(page).to_bytes(_LENGTH_BYTES), page))

            return VerifyResponse(report=_paginate(request, keep))
    except OSError as error:
        return VerifyResponse(disk_error=str(error))


def _paginate(request: VerifyRequest, keep: Keep) -> Report:
    if request.order.commit:
        with open_blocks(request.car) as lookup:
            return paginate_ranges(request.order, lookup, keep)
    with (
        request.car.open("rb") as source,
        mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as car,
    ):
        return paginate(request.order, car, keep)


def main() -> None:
    lines: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        for line in sys.stdin.buffer:
            lines.put(line)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    os.nice(5)  # live commits come before history
    gc.disable()  # an export makes millions of objects and no cycles to speak of
    while True:
        response = serve(VerifyRequest.model_validate_json(lines.get()))
        sys.stdout.buffer.write(response.model_dump_json().encode() + b"\n")
        sys.stdout.buffer.flush()
        gc.collect()


if __name__ == "__main__":
    main()
