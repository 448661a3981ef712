"""Kafka's jars: fetched once into the user's cache, and checked at every start."""

import hashlib
import math
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from streams import locks
from streams.broker.errors import BrokerError

KAFKA_VERSION = "4.1.1"
MANIFEST = Path(__file__).with_name("jars.txt")

Progress = Callable[[int, int], None]
"""Told the bytes downloaded and the bytes in all, from the downloading threads."""


@dataclass(frozen=True)
class Jar:
    """One line of the manifest."""

    sha256: str
    size: int
    group: str
    artifact: str
    version: str

    @property
    def filename(self) -> str:
        return f"{self.artifact}-{self.version}.jar"

    def matches(self, path: Path) -> bool:
        """Whether the file exists and is exactly this jar."""
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


def pinned_jars(manifest: Path = MANIFEST) -> list[Jar]:
    """The jars that this release of Standpipe runs."""
    rows = (line.split() for line in manifest.read_text().splitlines() if line[0] != "#")
    return [Jar(sha256, int(size), *name.split(":")) for sha256, size, name in rows]


def cache_folder() -> Path:
    """Standpipe's folder in the user's cache."""
    default = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or default).absolute() / "standpipe"


def kafka_classpath(progress: Progress | None = None) -> list[Path]:
    """Return Kafka's jars, first downloading any that are missing or damaged."""
    return fetch(pinned_jars(), _kafka_folder(), progress)


def is_cached() -> bool:
    """Whether a start has nothing of Kafka to download."""
    return all(jar.matches(_kafka_folder() / jar.filename) for jar in pinned_jars())


def _kafka_folder() -> Path:
    return cache_folder() / f"kafka-{KAFKA_VERSION}"


def fetch(
    jars: Sequence[Jar],
    folder: Path,
    progress: Progress | None = None,
    repository: str | None = None,
) -> list[Path]:
    """Make `folder` hold these jars, from Maven Central unless a repository's URL is given.

    Processes that call this at once take turns, and a jar appears only whole and checked. A
    complete folder is not written to, so it may be read-only.
    """

    def missing() -> list[Jar]:
        return [jar for jar in jars if not jar.matches(folder / jar.filename)]

    if missing():
        try:
            lock = locks.lock(folder / "lock", patience=math.inf)
        except OSError as error:
            raise BrokerError(
                f"Kafka cannot be kept in {folder} ({error.strerror}): "
                "set XDG_CACHE_HOME to a folder that you can write to."
            ) from error
        with lock:
            _download(missing(), folder, progress, repository)
    return [folder / jar.filename for jar in jars]


def _download(
    jars: Sequence[Jar], folder: Path, progress: Progress | None, repository: str | None
) -> None:
    # Imported here so that only a first run pays for its memory.
    from jgo.constants import MAVEN_CENTRAL_URL
    from jgo.maven import MavenContext, PythonResolver

    total = sum(jar.size for jar in jars)
    done = 0
    counting = threading.Lock()

    def advance(count: int) -> None:
        nonlocal done
        with counting:
            done += count
            if progress:
                progress(done, total)

    @contextmanager
    def track(_filename: str, _size: int) -> Iterator[Callable[[int], None]]:
        yield advance

    staging = folder / "partial"
    maven = MavenContext(
        resolver=PythonResolver(progress_callback=track),
        repo_cache=staging,
        remote_repos={"remote": repository or MAVEN_CENTRAL_URL},
        timeout=30,
    )

    def download(jar: Jar) -> None:
        try:
            release = maven.project(jar.group, jar.artifact).at_version(jar.version)
            downloaded = release.artifact().resolve()
        except (OSError, RuntimeError) as error:
            raise BrokerError(
                f"Kafka's {jar.filename} could not be downloaded ({error}): try again, "
                "or use a Kafka that is already running with --broker HOST:PORT."
            ) from error
        if not jar.matches(downloaded):
            raise BrokerError(
                f"The download of {jar.filename} does not match its SHA-256 sum and was "
                "discarded: check for a proxy that alters downloads, and try again."
            )
        downloaded.replace(folder / jar.filename)

    shutil.rmtree(staging, ignore_errors=True)  # what a killed download left
    pool = ThreadPoolExecutor(max_workers=4)
    try:
        list(pool.map(download, jars))
    finally:
        pool.shutdown(cancel_futures=True)
        shutil.rmtree(staging, ignore_errors=True)
