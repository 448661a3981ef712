import re

from streams.cli.supervisor.process import ALLOCATOR
from tests.support.shared import ROOT


def test_the_image_tunes_the_allocator_as_run_does():
    assert dict(re.findall(r"(MALLOC_\w+)=(\d+)", (ROOT / "Dockerfile").read_text())) == ALLOCATOR
