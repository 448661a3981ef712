import os
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support.postgres import postgres  # noqa: F401
from tests.support.shared import ROOT, program

INSTALLED_AT = "/opt/standpipe"


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """The virtual environment that the Dockerfile's first stage builds, made by its own steps."""
    folder = tmp_path_factory.mktemp("image")
    source, environment = folder / "src", folder / "standpipe"
    source.mkdir()
    sent_to_docker = (ROOT / ".dockerignore").read_text().split()
    build_stage = (ROOT / "Dockerfile").read_text().split("\nFROM ")[1]
    for line in build_stage.splitlines():
        instruction, _, rest = line.partition(" ")
        words = shlex.split(rest.replace(INSTALLED_AT, str(environment)), comments=True)
        if instruction == "COPY" and words[0].startswith("--from=rust:"):
            program("cargo")  # this machine's stands in
        elif instruction == "COPY":
            for name in words[:-1]:
                assert f"!{name}" in sent_to_docker
                copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
                copy(ROOT / name, source / words[-1])
        elif instruction == "RUN":
            assert words[0] == "python"
            quietly = os.environ | {"PIP_QUIET": "1"}
            subprocess.run([sys.executable, *words[1:]], cwd=source, env=quietly, check=True)
    shutil.rmtree(source)
    return environment
