"""The tutorial's commands as they are written, with free ports and the tests' broker."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from streams.broker.ports import free_port
from streams.broker.tether import tethered
from tests.docs.pages import page
from tests.support.instance import environment
from tests.support.shared import ROOT
from tests.support.waiting import wait_until

EXAMPLE = ROOT / "examples/notes"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)\n```", page("tutorial.md"), re.MULTILINE | re.DOTALL)


def get(url):
    with suppress(httpx.TransportError):
        answer = httpx.get(url, trust_env=False, timeout=60)
        return answer.text if answer.is_success else None


def test_the_page_quotes_the_code_and_the_network_is_one_flag_away():
    assert blocks("sql")[0] in (EXAMPLE / "app.py").read_text()
    assert blocks("python")[0] in (EXAMPLE / "write.py").read_text()
    _, simulated, _, _, real = blocks("sh")
    assert simulated == f"{real} --config simulator.yaml"


def test_it_leads_from_nothing_to_the_page_that_it_shows(tmp_path, kafka, prefix):
    simulate, run, write, serve, _ = blocks("sh")
    folder = tmp_path / "notes"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("standpipe-data", "notes.db*"))
    gateway, app = free_port(), free_port()
    env = environment(
        tmp_path,
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        STANDPIPE_BROKER=kafka,
        STANDPIPE_TOPIC_PREFIX=prefix,
        STANDPIPE_BIND=f"127.0.0.1:{gateway}",
        STANDPIPE_PARTITIONS="hosts=1,identity=1,repos=2",
    )
    with ExitStack() as running:

        def start(command, **more):
            shell = tethered(["sh", "-c", f"exec {command}"])
            options = {"cwd": folder, "env": env, "start_new_session": True} | more
            return running.enter_context(subprocess.Popen(shell, stdin=subprocess.PIPE, **options))

        simulator = start(simulate.replace("2600", "0 --json"), stdout=subprocess.PIPE)
        urls = json.loads(simulator.stdout.readline())
        in_order = urls["relay"], urls["plc"], urls["resolver"], *urls["pdses"], urls["jetstream"]
        ports = {str(2600 + place): url.rpartition(":")[2] for place, url in enumerate(in_order)}
        ports |= {"2480": str(gateway), "8000": str(app)}
        for name in ("simulator.yaml", "write.py", "app.py"):
            text = (folder / name).read_text()
            (folder / name).write_text(re.sub(r"\b\d{4}\b", lambda port: ports[port[0]], text))

        start(run)
        wait_until(lambda: get(f"http://127.0.0.1:{gateway}/health"), 120, "standpipe run")
        subprocess.run(["sh", "-ec", write], cwd=folder, env=env, check=True, timeout=240)
        start(serve, stderr=subprocess.DEVNULL)  # a line for each request

        def shown():
            items = re.findall("<li>(.*)", get(f"http://127.0.0.1:{app}") or "")
            return "\n".join(html.unescape(re.sub("<.*?>", "", item)) for item in items)

        # Records do not wait for a handle to be verified.
        wait_until(lambda: shown().count(".sim.test") == 2, what="notes with their handles")
        assert shown() == blocks("text")[0]
