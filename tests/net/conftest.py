import os
from contextlib import AsyncExitStack

import pytest
from aiohttp import web


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def serve():
    """`await serve(handler)` starts a loopback server, and returns its origin."""
    async with AsyncExitStack() as stack:

        async def start(handler, ssl_context=None):
            runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.01)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl_context).start()
            return f"http://127.0.0.1:{runner.addresses[0][1]}"

        yield start
