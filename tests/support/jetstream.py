"""The simulator's Jetstream, fed by a real firehose."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import aiohttp

from streams.simulator.model.frames import Frame
from streams.simulator.network import SUBSCRIBE_REPOS
from streams.simulator.server import Simulator


@contextmanager
def jetstream_of(source_url):
    """Yield the URL of a Jetstream that tells of all that the source has sent, and sends."""
    ended = Event()

    async def follow(network):
        async with (
            aiohttp.ClientSession() as http,
            http.ws_connect(f"{source_url}{SUBSCRIBE_REPOS}?cursor=0") as stream,
        ):
            while not ended.is_set():
                try:
                    frame = await stream.receive_bytes(timeout=0.2)
                except TimeoutError:
                    continue
                with network.lock:
                    network.jetstream.receive(Frame(frame, None), time.time())

    with Simulator() as simulator, ThreadPoolExecutor(1) as pool:
        following = pool.submit(asyncio.run, follow(simulator.network))
        try:
            yield simulator.network.jetstream.url
        finally:
            ended.set()
        following.result()
