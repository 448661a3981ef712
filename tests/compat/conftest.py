"""The source of each released commit, taken from this repository's history."""

import subprocess
import sys

import pytest

from tests.support.shared import ROOT

RELEASES = ("351e3d7",)


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """The variables under which Python runs that commit's `streams`, and not this one's."""
    folder = tmp_path_factory.mktemp(request.param).resolve()
    archive = subprocess.run(
        ["git", "archive", request.param, "streams", "topics.yaml"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"commit {request.param} is not here: run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    variables = {"PYTHONPATH": str(folder), "PYTHONSAFEPATH": "1"}
    where = [sys.executable, "-c", "import streams; print(streams.__file__)"]
    assert subprocess.check_output(where, env=variables, text=True).startswith(str(folder))
    return variables
