import subprocess
import sys

import pytest

from tests.support.shared import ROOT


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_minute_of_every_fault_ends_at_the_truth():
    command = [sys.executable, "-m", "tests.soak", "--minutes=1", "--seed=1"]
    assert subprocess.run(command, cwd=ROOT).returncode == 0
