import hashlib
import io
import json
import platform
import shutil
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cramjam
import pytest

from streams.broker import jdk
from streams.broker.errors import BrokerError
from streams.broker.java import find_java
from streams.broker.pin import pin_jdk
from streams.broker.ports import free_port

JDK = f"openjdk-{jdk.JAVA_VERSION}-h0_0.conda"
ZLIB = "libzlib-1.3-h0_0.conda"
# Like the real one, it runs only beside its library.
JAVA = """#!/bin/sh\n[ -f "${0%/*}/../lib/libz.so" ] && echo 'openjdk version "21.0.1"' >&2\n"""


def install(home, banner):
    java = home / "bin" / "java"
    java.parent.mkdir(parents=True)
    java.write_text(f"#!/bin/sh\necho '{banner}' >&2\n")
    java.chmod(0o755)
    return str(java)


def publish(folder, filename, path, text, depends=()):
    """Add a package of one file to a channel's platform."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        member = tarfile.TarInfo(path)
        member.size, member.mode = len(text), 0o755
        tar.addfile(member, io.BytesIO(text.encode()))
    stem = filename.removesuffix(".conda")
    with zipfile.ZipFile(folder / filename, "w") as package:
        package.writestr(f"pkg-{stem}.tar.zst", bytes(cramjam.zstd.compress(packed.getvalue())))
    content = (folder / filename).read_bytes()
    index = json.loads((folder / "repodata.json").read_text())
    index["packages.conda"][filename] = {
        **dict(zip(["name", "version", "build"], stem.split("-"), strict=True)),
        "build_number": 0,
        "depends": list(depends),
        "sha256": hashlib.sha256(content).hexdigest(),
        "size": len(content),
    }
    (folder / "repodata.json").write_text(json.dumps(index))


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(Path(self.path).name)
        super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def _only_our_javas(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "path" / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(jdk, "MANIFEST", tmp_path / "jdk.txt")
    jdk.MANIFEST.touch()


@pytest.fixture
def channel(tmp_path):
    """A channel on loopback that has a Java for this machine, which is pinned."""
    folder = tmp_path / "channel" / jdk.current_subdir()
    folder.mkdir(parents=True)
    (folder / "repodata.json").write_text('{"packages.conda": {}}')
    publish(folder, JDK, "bin/java", JAVA, ["libzlib >=1.2,<2", "fontconfig"])
    publish(folder, "openjdk-99-h0_0.conda", "bin/java", "")
    for name in ["libzlib-1.2-h0_0.conda", ZLIB, "libzlib-2.0-h0_0.conda"]:
        publish(folder, name, "lib/libz.so", name)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.folder, server.asked = folder, []
        server.url = f"http://127.0.0.1:{server.server_port}/channel"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        pin_jdk(server.url)
        server.asked.clear()
        yield server
        server.shutdown()


def nowhere():
    return f"http://127.0.0.1:{free_port()}/channel"


def kept(tmp_path):
    return [path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_java_home_is_preferred(tmp_path):
    install(tmp_path / "path", 'openjdk version "25" 2025-09-16')
    java = install(tmp_path / "home", 'openjdk version "17.0.15" 2025-04-15')
    assert find_java(None, nowhere()) == java


def test_old_java_home_gives_way_to_the_path(tmp_path):
    install(tmp_path / "home", 'java version "1.8.0_392"')
    java = install(tmp_path / "path", 'openjdk version "21-ea" 2023-09-19')
    assert find_java(None, nowhere()) == java


@pytest.mark.usefixtures("channel")
@pytest.mark.parametrize(
    ("banner", "complaint"),
    [
        ('java version "1.8.0_392"', "is Java 8"),
        ('openjdk version "11.0.2" 2019-01-15', "is Java 11"),
        ("Unable to locate a Java Runtime.", "none was found"),
    ],
)
def test_unfit_java_and_no_network_names_the_ways_out(tmp_path, banner, complaint):
    install(tmp_path / "path", banner)
    said = rf"Java 17 .*{complaint}, and {JDK} could not be downloaded.*JAVA_HOME.*--broker"
    with pytest.raises(BrokerError, match=said):
        find_java(None, nowhere())


def test_java_is_fetched_once_with_progress_and_without_fonts(channel, tmp_path):
    install(tmp_path / "path", 'java version "1.8.0_392"')
    reports = []
    java = find_java(lambda *report: reports.append(report), channel.url)
    assert Path(java).read_text() == JAVA
    assert find_java(None, nowhere()) == java
    assert channel.asked == [JDK, ZLIB]
    first, second = ((channel.folder / name).stat().st_size for name in channel.asked)
    assert reports == [(first, first + second), (first + second, first + second)]


def test_simultaneous_starts_share_one_download(channel):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: find_java(None, channel.url), range(4)))) == 1
    assert channel.asked == [JDK, ZLIB]


def test_package_that_differs_from_its_pin_is_refused_and_nothing_is_kept(channel, tmp_path):
    publish(channel.folder, ZLIB, "lib/libz.so", "another")
    with pytest.raises(BrokerError, match=f"{ZLIB} did not match its SHA-256"):
        find_java(None, channel.url)
    assert kept(tmp_path) == ["java.lock"]


def test_platform_without_pins_is_checked_against_the_index(channel):
    jdk.MANIFEST.write_text("")
    with pytest.raises(BrokerError, match=r"index of .* could not be read.*--broker"):
        find_java(None, nowhere())
    whole = (channel.folder / JDK).read_bytes()
    (channel.folder / JDK).write_bytes(whole[:-1])
    with pytest.raises(BrokerError, match=f"{JDK} did not match its SHA-256"):
        find_java(None, channel.url)
    (channel.folder / JDK).write_bytes(whole)
    assert Path(find_java(None, channel.url)).read_text() == JAVA


def test_abandoned_download_leaves_nothing(channel, tmp_path):
    def abandon(done, total):
        if done == total:
            raise BrokerError("stopped")

    with pytest.raises(BrokerError, match=r"^stopped$"):
        find_java(abandon, channel.url)
    assert kept(tmp_path) == ["java.lock"]


def test_damaged_java_and_the_remains_of_a_killed_download_are_replaced(channel, tmp_path):
    folder = Path(find_java(None, channel.url)).parents[1]
    shutil.copytree(folder, f"{folder}.partial/prefix")
    (folder / "lib" / "libz.so").unlink()
    find_java(None, channel.url)
    assert sorted(kept(tmp_path)) == ["java", "java.lock", "libz.so"]


def test_fetched_java_that_does_not_run_is_named(channel):
    publish(channel.folder, JDK, "bin/java", "not a program")
    pin_jdk(channel.url)
    with pytest.raises(BrokerError, match="does not run on this machine: install one"):
        find_java(None, channel.url)


def test_unwritable_cache_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(BrokerError, match=r"Java cannot be kept in .*XDG_CACHE_HOME"):
        find_java(None, nowhere())


def test_unsupported_platform_is_named(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(BrokerError, match=r"has none for .* on riscv64: install one"):
        find_java(None, nowhere())


def test_pinning_without_a_network_keeps_the_pins(channel):
    pins = jdk.MANIFEST.read_text()
    assert JDK in pins
    pin_jdk(nowhere())
    assert jdk.MANIFEST.read_text() == pins
