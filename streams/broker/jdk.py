"""conda-forge's OpenJDK, for machines that have no Java of their own."""

import asyncio
import hashlib
import platform
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx

from streams.broker.jars import Progress

JAVA_VERSION = "21.0.10"
CHANNEL = "conda-forge"
MANIFEST = Path(__file__).with_name("jdk.txt")

SUBDIRS = {
    ("Linux", "x86_64"): "linux-64",
    ("Linux", "aarch64"): "linux-aarch64",
    ("Darwin", "x86_64"): "osx-64",
    ("Darwin", "arm64"): "osx-arm64",
}

# What a JVM without a screen links to. Its other dependencies are for fonts, images and sound.
_LIBRARIES = {"libcxx", "libgcc", "libstdcxx", "libzlib"}
_UNUSED = ["include", "info", "lib/jvm/jmods", "lib/jvm/demo"]


class NoDownload(Exception):
    """Java cannot be fetched. The message is a clause that says why."""


@dataclass(frozen=True)
class Package:
    """One line of the manifest."""

    sha256: str
    size: int
    subdir: str
    filename: str


def current_subdir() -> str:
    """The channel's name for this kind of machine."""
    system, machine = platform.system(), platform.machine()
    if system == "Linux" and platform.libc_ver()[0] != "glibc":
        system = "Linux without glibc"
    if (system, machine) not in SUBDIRS:
        raise NoDownload(f"{CHANNEL} has none for {system} on {machine}")
    return SUBDIRS[system, machine]


def pinned_packages(subdir: str) -> list[Package]:
    """What the manifest has for a kind of machine, which may be nothing."""
    rows = (line.split() for line in MANIFEST.read_text().splitlines() if line[0] != "#")
    return [Package(sha256, int(size), of, name) for sha256, size, of, name in rows if of == subdir]


def listed_packages(subdir: str, channel: str, cache: Path) -> list[Package]:
    """The newest builds of `JAVA_VERSION` and of its libraries, by the channel's index."""
    # Imported here so that only a first run pays for its memory.
    from rattler import Gateway, RepoDataRecord, Subdir
    from rattler.exceptions import GatewayError

    gateway = Gateway(cache_dir=cache)

    async def newest(spec: str) -> RepoDataRecord:
        found = await gateway.query([channel], [Subdir(subdir)], [spec], recursive=False)
        records = [record for source in found for record in source if record.sha256]
        if not records:
            raise NoDownload(f"{channel} lists no {spec} for {subdir}")
        return max(records, key=lambda record: (record.version, record.build_number))

    async def with_libraries() -> list[RepoDataRecord]:
        jdk = await newest(f"openjdk =={JAVA_VERSION}")
        needs = {spec.split()[0]: spec for spec in jdk.depends}
        return [jdk, *[await newest(needs[name]) for name in sorted(_LIBRARIES & set(needs))]]

    try:
        records = asyncio.run(with_libraries())
    except GatewayError as error:
        cause = str(error).partition("\n")[0]
        raise NoDownload(f"the index of {channel} could not be read ({cause})") from error
    return [Package((r.sha256 or b"").hex(), r.size or 0, subdir, r.file_name) for r in records]


def install(subdir: str, folder: Path, channel: str, progress: Progress | None) -> None:
    """Replace `folder` with a JDK, which appears only whole and checked. The caller holds a lock.

    Packages that the manifest does not pin are checked against the channel's index.
    """
    staging = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)  # what a killed download left
    staging.mkdir()
    try:
        packages = pinned_packages(subdir) or listed_packages(subdir, channel, staging / "index")
        _unpack(packages, channel, staging, progress)
        shutil.rmtree(folder, ignore_errors=True)
        (staging / "prefix").replace(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _unpack(
    packages: Sequence[Package], channel: str, staging: Path, progress: Progress | None
) -> None:
    """The programs find their libraries by relative paths, so no file needs to be patched."""
    from rattler import Channel
    from rattler.exceptions import ExtractError
    from rattler.package_streaming import extract

    total, done = sum(package.size for package in packages), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    for package in packages:
        url = f"{Channel(channel).base_url}{package.subdir}/{package.filename}"
        archive, unpacked = staging / package.filename, staging / "package"
        _download(url, package, archive, advance)
        try:
            extract(archive, unpacked)
        except ExtractError as error:
            raise OSError(str(error).partition("\n")[0]) from error
        for unused in _UNUSED:
            shutil.rmtree(unpacked / unused, ignore_errors=True)
        shutil.copytree(
            unpacked, staging / "prefix", True, copy_function=shutil.move, dirs_exist_ok=True
        )
        shutil.rmtree(unpacked)
        archive.unlink()


def _download(url: str, package: Package, path: Path, advance: Callable[[int], None]) -> None:
    digest = hashlib.sha256()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=30) as reply:
            if not reply.is_success:
                raise httpx.HTTPError(f"HTTP {reply.status_code}")
            with path.open("wb") as file:
                for chunk in reply.iter_bytes(1 << 18):
                    digest.update(chunk)
                    file.write(chunk)
                    if file.tell() > package.size:
                        break
                    advance(len(chunk))
    except httpx.HTTPError as error:
        raise NoDownload(f"{package.filename} could not be downloaded ({error})") from error
    if digest.hexdigest() != package.sha256:
        raise NoDownload(f"the download of {package.filename} did not match its SHA-256 sum")
