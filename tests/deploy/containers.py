"""Runs a container's command and environment as a local process, for want of a Docker engine.

Only what a container would have to itself is replaced: its ports and its mounted folders.
"""

import os
import re
import socket
import subprocess

import httpx

from streams.broker.ports import free_port
from streams.broker.tether import tethered
from tests.support.waiting import wait_until

# A pod's address, as in an IPv6-only cluster where this machine allows it.
POD_IP = "::1" if socket.has_dualstack_ipv6() else "127.0.0.1"


class Container:
    """`argv` is looked up in `image`, a virtual environment; `mounts` maps paths to local ones."""

    def __init__(self, image, folder, argv, environment, mounts):
        self.ports = {}
        self._host = "127.0.0.1"
        self._mounts = mounts
        self._root = folder / "root"
        self._root.mkdir(parents=True, exist_ok=True)
        self._log = folder / "log"
        variables = {name: self._local(value) for name, value in environment.items()}
        variables |= {"PATH": f"{image / 'bin'}:{os.defpath}", "HOME": str(self._root)}
        variables["TMPDIR"] = self._local("/tmp") if "/tmp" in mounts else str(self._root)
        self._variables = variables
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                tethered(argv),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self._root,
                env=variables,
                start_new_session=True,
            )

    def log(self):
        return self._log.read_text()

    def execute(self, *argv):
        """Run another command in the container, and return its output."""
        return subprocess.check_output(argv, cwd=self._root, env=self._variables, text=True)

    def url(self, port):
        """Where the container's `port` is on this machine."""
        return str(httpx.URL(scheme="http", host=self._host, port=self.ports[port]))

    def wait_for_200(self, port, path):
        def answers():
            assert self._process.poll() is None, self.log()
            try:
                return httpx.get(self.url(port) + path, trust_env=False).is_success
            except httpx.TransportError:
                return False

        wait_until(answers, 120, f"{path} of {self._log.parent.name}")

    def wait(self):
        """Wait for the exit status."""
        try:
            status = self._process.wait(150)
        finally:
            self._process.stdin.close()
        assert not list(self._root.iterdir()), "wrote to what would be a read-only file system"
        return status

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()

    def _local(self, value):
        if listening := re.fullmatch(r"0\.0\.0\.0:(\d+)", value):
            return f"127.0.0.1:{self.ports.setdefault(int(listening[1]), free_port())}"
        if listening := re.fullmatch(r":(\d+)", value):
            self._host = POD_IP
            return f":{self.ports.setdefault(int(listening[1]), free_port())}"
        for path, folder in self._mounts.items():
            if value == path or value.startswith(f"{path}/"):
                folder.mkdir(parents=True, exist_ok=True)
                return f"{folder}{value.removeprefix(path)}"
        assert not value.startswith("/"), f"nothing is mounted at {value}"
        return value


def stop_all(containers):
    """SIGTERM, as an engine sends it, must end each one cleanly."""
    for container in containers:
        container.terminate()
    for container in containers:
        assert container.wait() == 0, container.log()
