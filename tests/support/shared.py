"""Where the tests' data is."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CAPTURES = ROOT / "tests" / "captures" / "reference-pds"
VECTORS = ROOT.parent / "shared" / "vectors"

NO_VECTORS = "the public test vectors are not in ../shared/vectors"


def vectors_dir():
    """The folder of public test vectors. Skips the test, or the module, when it is absent."""
    if not VECTORS.is_dir():
        pytest.skip(NO_VECTORS, allow_module_level=True)
    return VECTORS
