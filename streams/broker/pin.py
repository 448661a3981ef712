"""For maintainers: `python -m streams.broker.pin` rewrites `jars.txt` for `KAFKA_VERSION`."""

import hashlib

import jgo

from streams.broker.jars import KAFKA_VERSION, MANIFEST

_ROOTS = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}+org.slf4j:slf4j-simple:1.7.36"
_HEADER = (
    "# Apache Kafka, its runtime dependencies and a logger: SHA-256, bytes, Maven coordinates.\n"
    "# Written by `python -m streams.broker.pin`.\n"
)


def main() -> None:
    """Resolve Kafka's dependencies and record what Maven Central serves for each."""
    artifacts = {f"{a.groupId}:{a.artifactId}:{a.version}": a for a in jgo.resolve(_ROOTS)}
    lines = [_HEADER]
    for coordinates in sorted(artifacts):
        content = artifacts[coordinates].resolve().read_bytes()
        lines.append(f"{hashlib.sha256(content).hexdigest()} {len(content):>8} {coordinates}\n")
    MANIFEST.write_text("".join(lines))


if __name__ == "__main__":
    main()
