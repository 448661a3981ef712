import os
import subprocess

import pytest

from tests.support.instance import STANDPIPE, environment


@pytest.mark.parametrize(
    "command", ["", "run --help-all", "topics acls", "simulate --port=0 --repos=1 --records=1"]
)
def test_a_command_whose_reader_has_gone_ends_quietly(tmp_path, command):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        done = subprocess.run(
            [*STANDPIPE, *command.split()],
            env=environment(tmp_path),
            stdout=pipe,
            stderr=subprocess.PIPE,
            timeout=60,
        )
    assert (done.returncode, done.stderr) == (1, b"")
