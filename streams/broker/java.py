"""Finds a Java that can run Kafka: the machine's own, or else one in the user's cache."""

import math
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from streams import locks
from streams.broker import jdk
from streams.broker.errors import BrokerError
from streams.broker.jars import Progress, cache_folder

MINIMUM = 17


def find_java(progress: Progress | None = None, channel: str = jdk.CHANNEL) -> str:
    """Return the first new enough `java` of `JAVA_HOME` and `PATH`, or else fetch one."""
    found = "none was found"
    for java in _own_javas():
        version = _major_version(java)
        if version is None:
            continue
        if version >= MINIMUM:
            return java
        found = f"{java} is Java {version}"
    try:
        return str(_cached_java(progress, channel))
    except jdk.NoDownload as why:
        raise BrokerError(
            f"The embedded Kafka needs Java {MINIMUM} or later, {found}, and {why}: install one "
            "(`apt install default-jre-headless`, `brew install --cask temurin`), point JAVA_HOME "
            "at one, or use a Kafka that is already running with --broker HOST:PORT."
        ) from why


def installed_java() -> str | None:
    """What `find_java` would return without fetching anything."""
    candidates = _own_javas()
    with suppress(jdk.NoDownload):
        candidates.append(str(_cache_of(jdk.current_subdir()) / "bin" / "java"))
    return next((java for java in candidates if (_major_version(java) or 0) >= MINIMUM), None)


def _own_javas() -> list[str]:
    home = os.environ.get("JAVA_HOME")
    found = [shutil.which("java", path=f"{home}/bin") if home else None, shutil.which("java")]
    return list(filter(None, found))


def _cache_of(subdir: str) -> Path:
    return cache_folder() / f"java-{jdk.JAVA_VERSION}-{subdir}"


def _cached_java(progress: Progress | None, channel: str) -> Path:
    """Processes take turns to fetch it. A cache whose Java runs is not written to."""
    subdir = jdk.current_subdir()
    folder = _cache_of(subdir)
    java = folder / "bin" / "java"
    if _major_version(java):
        return java
    try:
        with locks.lock(folder.with_name("java.lock"), patience=math.inf):
            if not _major_version(java):
                jdk.install(subdir, folder, channel, progress)
    except OSError as error:
        raise BrokerError(
            f"Java cannot be kept in {folder.parent} ({error.strerror or error}): "
            "set XDG_CACHE_HOME to a folder that you can write to, with 1 GB free, "
            "or use a Kafka that is already running with --broker HOST:PORT."
        ) from error
    if not _major_version(java):
        raise jdk.NoDownload(f"the one fetched into {folder} does not run on this machine")
    return java


def _major_version(java: str | Path) -> int | None:
    """None for a `java` that is missing, damaged or only a stub, as on a Mac without a JDK."""
    try:
        banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    except OSError:
        return None
    match = re.search(r'version "(?:1\.)?(\d+)', banner)
    return int(match[1]) if match else None
