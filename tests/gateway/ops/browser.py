"""Chromium, driven over its DevTools socket."""

import json
import subprocess
from contextlib import asynccontextmanager

import aiohttp

from streams.broker.ports import free_port
from streams.broker.tether import tethered
from tests.support.shared import program
from tests.support.waiting import async_wait_until

OPTIONS = [
    "--headless",
    "--no-sandbox",  # which a container has no means for
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Tab:
    def __init__(self, socket):
        self.events = []
        self._socket = socket
        self._calls = 0

    async def call(self, method, **params):
        self._calls += 1
        await self._socket.send_json({"id": self._calls, "method": method, "params": params})
        while (message := await self._socket.receive_json(timeout=120)).get("id") != self._calls:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    async def run(self, script):
        done = await self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in done, done
        return done["result"].get("value")

    async def visit(self, url, *, width=1200, height=800, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        await self.call("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        await self.call("Emulation.setEmulatedMedia", features=[feature])
        await self.call("Page.navigate", url=url)

    async def wait_for_text(self, selector, text):
        async def shown():
            script = f"document.querySelector({json.dumps(selector)})?.innerText"
            return text in (await self.run(script) or "")

        await async_wait_until(shown, what=f"{text!r} in {selector}")

    async def click(self, selector):
        """With the mouse, once it is there: so it must be visible, and nothing may cover it.

        A refresh may move it from under the mouse. That click is swallowed, and made again.
        """
        aim = f"""(() => {{
            const selector = {json.dumps(selector)}, target = document.querySelector(selector);
            target?.scrollIntoView({{block: "center"}});
            const box = target?.getBoundingClientRect();
            window.hit = false;
            window.removeEventListener("click", window.judge, true);
            window.judge = (event) => {{
                window.hit = Boolean(event.target.closest(selector));
                if (!window.hit) {{ event.stopPropagation(); event.preventDefault(); }}
            }};
            window.addEventListener("click", window.judge, {{capture: true, once: true}});
            return box?.width && {{x: box.x + box.width / 2, y: box.y + box.height / 2}};
        }})()"""

        async def hits():
            at = await self.run(aim)
            for kind in ("mousePressed", "mouseReleased") if at else ():
                await self.call(
                    "Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **at
                )
            return await self.run("window.hit")

        await async_wait_until(hits, what=selector)

    async def type_and_enter(self, selector, text):
        await self.run(f"document.querySelector({json.dumps(selector)}).select()")
        await self.call("Input.insertText", text=text)
        await self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter", text="\r")


@asynccontextmanager
async def chromium(folder):
    port = free_port()
    own = [f"--user-data-dir={folder}", f"--remote-debugging-port={port}", "about:blank"]
    process = subprocess.Popen(
        tethered([program("chromium"), *OPTIONS, *own]),
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    with process:
        try:
            async with aiohttp.ClientSession() as http:
                [url, *_] = await async_wait_until(lambda: _tabs(http, port), what="Chromium")
                async with http.ws_connect(url, max_msg_size=0) as socket:
                    tab = Tab(socket)
                    for domain in ("Runtime", "Log", "Network"):
                        await tab.call(f"{domain}.enable")
                    yield tab
        finally:
            process.kill()


async def _tabs(http, port):
    try:
        async with http.get(f"http://127.0.0.1:{port}/json") as response:
            targets = await response.json()
    except aiohttp.ClientConnectionError:
        return []
    return [target["webSocketDebuggerUrl"] for target in targets if target["type"] == "page"]
