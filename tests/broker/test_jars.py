import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from streams.broker.errors import BrokerError
from streams.broker.jars import KAFKA_VERSION, Jar, cache_folder, fetch, pinned_jars

CONTENT = {"one": b"1" * 30_000, "two": b"2" * 500}
JARS = [
    Jar(hashlib.sha256(content).hexdigest(), len(content), "org.example", name, "1.0")
    for name, content in CONTENT.items()
]


def location(name):
    return f"/org/example/{name}/1.0/{name}-1.0.jar"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.files.get(self.path)
        if body is None:
            self.send_error(404)
            return
        self.server.served.append(self.path)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def maven():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {location(name): content for name, content in CONTENT.items()}
        server.served = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_download_reports_progress_and_happens_once(maven, tmp_path):
    reports = []
    for _ in range(2):
        paths = fetch(JARS, tmp_path, lambda *report: reports.append(report), maven.url)
        assert [path.read_bytes() for path in paths] == list(CONTENT.values())
    assert len(maven.served) == 2
    assert len(reports) > 2
    assert reports == sorted(reports)
    assert reports[-1] == (30_500, 30_500)


def test_simultaneous_fetches_share_one_download(maven, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: fetch(JARS, tmp_path, None, maven.url), range(4)))
    assert all(jar.matches(p) for paths in results for jar, p in zip(JARS, paths, strict=True))
    assert len(maven.served) == 2


def test_altered_download_is_refused_and_not_kept(maven, tmp_path):
    maven.files[location("two")] = b"3" * 500
    with pytest.raises(BrokerError, match=r"two-1\.0\.jar does not match its SHA-256"):
        fetch(JARS, tmp_path, None, maven.url)
    assert not list(tmp_path.rglob("two-1.0.jar"))


def test_jar_damaged_in_the_cache_is_fetched_again(maven, tmp_path):
    first, _ = fetch(JARS, tmp_path, None, maven.url)
    first.write_bytes(b"1")
    maven.served.clear()
    fetch(JARS, tmp_path, None, maven.url)
    assert first.read_bytes() == CONTENT["one"]
    assert maven.served == [location("one")]


def test_failed_download_names_the_jar_and_the_way_out(maven, tmp_path):
    del maven.files[location("one")]
    with pytest.raises(BrokerError, match=r"one-1\.0\.jar could not be downloaded.*--broker"):
        fetch(JARS, tmp_path, None, maven.url)


def test_progress_callback_can_abandon_the_download(maven, tmp_path):
    def abandon(*_):
        raise BrokerError("stopped")

    with pytest.raises(BrokerError, match=r"^stopped$"):
        fetch(JARS, tmp_path, abandon, maven.url)
    assert not list(tmp_path.rglob("*.jar"))


def test_unwritable_cache_is_named(maven, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BrokerError, match="XDG_CACHE_HOME"):
        fetch(JARS, tmp_path / "file" / "kafka", None, maven.url)


def test_cache_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder() == tmp_path / "standpipe"


def test_manifest_pins_the_stated_kafka():
    assert {jar.version for jar in pinned_jars() if jar.group == "org.apache.kafka"} == {
        KAFKA_VERSION
    }
