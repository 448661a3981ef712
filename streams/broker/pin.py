"""For maintainers: `python -m streams.broker.pin` rewrites `jars.txt` and `jdk.txt`."""

import hashlib
import sys
import tempfile
from pathlib import Path

import jgo

from streams.broker import jdk
from streams.broker.jars import KAFKA_VERSION, MANIFEST

_ROOTS = "org.apache.kafka:kafka_2.13:{}+org.slf4j:slf4j-simple:1.7.36"
_HEADER = (
    "# Apache Kafka, its runtime dependencies and a logger: SHA-256, bytes, Maven coordinates.\n"
    "# Written by `python -m streams.broker.pin`.\n"
)
_JDK_HEADER = (
    "# OpenJDK and the libraries that it links to: SHA-256, bytes, platform, package.\n"
    "# Written by `python -m streams.broker.pin`.\n"
)


def main() -> None:
    """Pin `KAFKA_VERSION` and `JAVA_VERSION`."""
    pin_jars()
    pin_jdk()


def pin_jdk(channel: str = jdk.CHANNEL) -> None:
    """Record what the channel's index lists for each platform, and name those that it lacks."""
    lines = [_JDK_HEADER]
    with tempfile.TemporaryDirectory() as cache:
        for subdir in jdk.SUBDIRS.values():
            try:
                packages = jdk.listed_packages(subdir, channel, Path(cache))
            except jdk.NoDownload as why:
                print(f"Not pinned anew: {why}.", file=sys.stderr)
                packages = jdk.pinned_packages(subdir)
                if not any(f"openjdk-{jdk.JAVA_VERSION}-" in p.filename for p in packages):
                    continue
            lines += [f"{p.sha256} {p.size:>9} {subdir} {p.filename}\n" for p in packages]
    jdk.MANIFEST.write_text("".join(lines))


def pin_jars(version: str = KAFKA_VERSION, manifest: Path = MANIFEST) -> None:
    """Resolve Kafka's dependencies and record what Maven Central serves for each."""
    resolved = jgo.resolve(_ROOTS.format(version))
    artifacts = {f"{a.groupId}:{a.artifactId}:{a.version}": a for a in resolved}
    lines = [_HEADER]
    for coordinates in sorted(artifacts):
        content = artifacts[coordinates].resolve().read_bytes()
        lines.append(f"{hashlib.sha256(content).hexdigest()} {len(content):>8} {coordinates}\n")
    manifest.write_text("".join(lines))


if __name__ == "__main__":
    main()
