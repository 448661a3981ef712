import subprocess
import sys

import psutil

from streams.broker.tether import tethered
from tests.support.waiting import wait_until

PARENT = """
import subprocess, sys, time
from streams.broker.tether import tethered
child = subprocess.Popen(tethered(sys.argv[1:]), stdin=subprocess.PIPE, start_new_session=True)
time.sleep(600)
"""


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_child_and_grandchild_die_when_the_parent_is_killed():
    stubborn = ["sh", "-c", "trap '' TERM; sleep 600 & echo ready; wait"]
    with subprocess.Popen([sys.executable, "-c", PARENT, *stubborn], stdout=subprocess.PIPE) as top:
        assert top.stdout.readline() == b"ready\n"
        family = psutil.Process(top.pid).children(recursive=True)
        assert len(family) == 3  # the shell, its sleep and the watcher
        top.kill()
    wait_until(lambda: not any(map(alive, family)), what="the family's end")


def test_pid_arguments_output_and_status_are_the_programs_own():
    program = "import os, sys; print(os.getpid(), sys.argv[1]); sys.exit(7)"
    with subprocess.Popen(
        tethered([sys.executable, "-c", program, "$HOME; *"]),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        text=True,
    ) as child:
        assert child.stdout.read() == f"{child.pid} $HOME; *\n"
        assert child.wait() == 7
