"""Finds a Java that can run Kafka. Java is never downloaded."""

import os
import re
import shutil
import subprocess

from streams.broker.errors import BrokerError

MINIMUM = 17


def find_java() -> str:
    """Return the first new enough `java` of `JAVA_HOME` and `PATH`."""
    home = os.environ.get("JAVA_HOME")
    candidates = [shutil.which("java", path=f"{home}/bin") if home else None, shutil.which("java")]
    found = "none was found"
    for java in filter(None, candidates):
        version = _major_version(java)
        if version is None:
            continue
        if version >= MINIMUM:
            return java
        found = f"{java} is Java {version}"
    raise BrokerError(
        f"The embedded Kafka needs Java {MINIMUM} or later and {found}: install one "
        "(`apt install default-jre-headless`, `brew install --cask temurin`), point JAVA_HOME at "
        "one, or use a Kafka that is already running with --broker HOST:PORT."
    )


def _major_version(java: str) -> int | None:
    """None for a `java` that is only a stub, as on a Mac without a JDK."""
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    match = re.search(r'version "(?:1\.)?(\d+)', banner)
    return int(match[1]) if match else None
