"""What a power cut and a bad disk do to files, while the process that owns them is dead."""

import os
from pathlib import Path

# The bytes that a transaction's marker takes in a segment.
MARKER = 78


def segment_sizes(broker_folder, topic, partition="*"):
    """The size of each segment of a topic (named with its prefix), for `cut_back` to restore."""
    segments = Path(broker_folder, "data").glob(f"{topic}-{partition}/*.log")
    return {path: path.stat().st_size for path in segments}


def cut_back(sizes, less=0):
    """Truncate segments to earlier sizes. With `less`, a transaction is left half written."""
    for path, size in sizes.items():
        os.truncate(path, max(size - less, 0))


def damage_tables(data_dir):
    """Overwrite 16 bytes of rows in each `.sst` file under a folder, and return how many there are.

    A worker that was stopped cleanly has some. The damage shows only when those rows are read.
    """
    files = list(Path(data_dir).rglob("*.sst"))
    for path in files:
        with path.open("r+b") as file:
            file.seek(path.stat().st_size // 4)
            file.write(bytes(range(16)))
    return len(files)
