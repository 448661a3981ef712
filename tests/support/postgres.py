"""A real PostgreSQL server on loopback. Import the fixtures that you need into a test module.

from tests.support.postgres import database, postgres  # noqa: F401
"""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.support.shared import TOOLS

PASSWORD = "not-for-logs"


def programs():
    """The folder of PostgreSQL's programs, or None."""
    folders = [TOOLS / "postgres/bin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))]
    return next((folder for folder in folders if (folder / "initdb").exists()), None)


class PostgresServer:
    def __init__(self, folder, settings):
        self._folder, self._settings, self._process = folder, settings, None
        self._programs, self._user = programs(), {}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            self._run_as_nobody()
        options = "-U standpipe -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        command = [self._programs / "initdb", "-D", "data", *options.split()]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **self._user)
        assert done.returncode == 0, done.stderr

    def _run_as_nobody(self):
        """PostgreSQL will not run as root, and nobody else may look into root's home."""
        nobody = pwd.getpwnam("nobody")
        self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
        if self._programs.is_relative_to(TOOLS):
            self._programs = _moved(self._programs.parent, self._folder / "copy") / "bin"

    def url(self, name="postgres"):
        return f"postgresql://standpipe:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def start(self):
        own = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        options = [f"--{name}={value}" for name, value in (own | self._settings).items()]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [self._programs / "postgres", "-D", "data", *options],
                cwd=self._folder,
                stdout=log,
                stderr=log,
                **self._user,
            )
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return psycopg.connect(self.url()).close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise AssertionError((self._folder / "log").read_text())

    def stop(self):
        """At once, as in a crash: the next start recovers from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(60)

    def execute(self, sql):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql)

    def create_database(self, options=""):
        """The URL of a new, empty database."""
        name = f"d{secrets.token_hex(4)}"
        self.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)


def _moved(prefix, copy):
    """A copy of conda's installation, whose programs have its path written in them."""
    for part in ("lib", "share"):
        shutil.copytree(prefix / part, copy / part, symlinks=True, copy_function=_link_or_copy)
    (copy / "bin").mkdir()
    old = bytes(prefix)
    assert len(bytes(copy)) <= len(old), f"{copy} is too long to stand for {prefix}"
    for name in ("bin/initdb", "bin/postgres"):
        program = (prefix / name).read_bytes()
        (copy / name).write_bytes(program.replace(old, bytes(copy).ljust(len(old), b"/")))
        (copy / name).chmod(0o755)
    return copy


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@contextmanager
def postgres_server(**settings):
    """A running server of the caller's own, with these settings of PostgreSQL's."""
    with tempfile.TemporaryDirectory(prefix="pg-") as folder:
        server = PostgresServer(Path(folder), settings)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres():
    """A `PostgresServer` that tests share."""
    if not programs():
        pytest.skip("PostgreSQL is not installed: run tests/tools/install")
    with postgres_server(fsync="off") as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request, tmp_path):
    """A value for `--database`, of each engine in turn, with nothing in it yet."""
    if request.param == "sqlite":
        return str(tmp_path / "app.db")
    return request.getfixturevalue("postgres").create_database()
