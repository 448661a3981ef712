"""Commands as a user runs them: in a process of their own, some on a real terminal."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import termios
from contextlib import suppress

from tests.support.instance import STANDPIPE, environment
from tests.support.waiting import wait_until


def standpipe(folder, *arguments, **env):
    """Run a command to its end, in `folder`."""
    return subprocess.run(
        [*STANDPIPE, *map(str, arguments)],
        env=environment(folder, **env),
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=180,
    )


def sentence(done):
    """The one line with which a command gave up. Only log lines may come before it."""
    assert done.returncode > 0, done.stdout + done.stderr
    *logged, last = done.stderr.splitlines()
    assert all(re.match(r"\d{4}-\S+ (info|warn) ", line) for line in logged), done.stderr
    assert last.startswith("Error: "), done.stderr
    return last.removeprefix("Error: ")


class Terminal:
    """A command whose controlling terminal this is."""

    def __init__(self, arguments, env):
        self._master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 160, 0, 0))
        # A session's leader takes the first terminal that it opens.
        script = 'exec "$@" <>"$0" >&0 2>&0'
        self.process = subprocess.Popen(
            ["/bin/sh", "-c", script, os.ttyname(slave), *STANDPIPE, *arguments],
            env=env | {"TERM": "xterm-256color"},
            start_new_session=True,
            # Tests that run in a shell's background inherit a SIGINT that is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self._slave = slave
        self._seen = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)

    def raw(self):
        with suppress(OSError):
            while select.select([self._master], [], [], 0)[0]:
                self._seen += os.read(self._master, 65536)
        return self._seen.decode(errors="replace")

    def text(self):
        """All that was written, without the escape codes."""
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw())

    def wait_for(self, pattern):
        try:
            wait_until(lambda: re.search(pattern, self.text()), 120, pattern)
        except AssertionError as error:
            error.add_note(self.text()[-3000:])
            raise

    def press_ctrl_c(self):
        os.write(self._master, b"\x03")

    def exit_code(self):
        wait_until(lambda: self.raw() is not None and self.process.poll() is not None, 120, "exit")
        return self.process.returncode
