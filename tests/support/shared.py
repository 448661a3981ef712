"""Where the tests' data and programs are."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CAPTURES = ROOT / "tests" / "captures" / "reference-pds"
VECTORS = ROOT.parent / "shared" / "vectors"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
TOOLS = CACHE / "standpipe" / "test-tools"  # filled by tests/tools/install

NO_VECTORS = "the public test vectors are not in ../shared/vectors"


def vectors_dir():
    """The folder of public test vectors. Skips the test, or the module, when it is absent."""
    if not VECTORS.is_dir():
        pytest.skip(NO_VECTORS, allow_module_level=True)
    return VECTORS


def program(name):
    """The path of a program that a slow test runs. Skips the test when it is not installed."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed: see docs/development.md")
