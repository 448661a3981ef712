"""A real Prometheus, with the shipped alerts, on a loopback port."""

import subprocess
import time

import httpx
import yaml

from streams.broker.ports import free_port
from streams.broker.tether import tethered
from tests.monitoring.files import ALERTS_FILE
from tests.support.shared import program
from tests.support.waiting import wait_until


class Prometheus:
    def __init__(self, folder, scrape_config):
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "2s"},
            "rule_files": [str(ALERTS_FILE)],
            "scrape_configs": [scrape_config],
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        address = f"127.0.0.1:{free_port()}"
        command = [
            program("prometheus"),
            f"--config.file={folder / 'prometheus.yml'}",
            f"--storage.tsdb.path={folder / 'prometheus'}",
            f"--web.listen-address={address}",
            "--log.level=warn",
        ]
        self._started = time.time()
        self._http = httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False)
        self._process = subprocess.Popen(
            tethered(command), stdin=subprocess.PIPE, start_new_session=True
        )

    def __enter__(self):
        wait_until(self._ready, what="Prometheus to start")
        return self

    def __exit__(self, *_):
        self._http.close()
        self._process.kill()
        self._process.communicate()

    def now(self, query):
        """The (labels, value) of each series at this moment."""
        found = self.api("query", query=query)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def ever(self, query):
        """Whether a graph of the whole run would show a number."""
        span = {"start": self._started, "end": time.time(), "step": 0.5}
        found = self.api("query_range", query=query, **span)["result"]
        return any(value != "NaN" for series in found for _, value in series["values"])

    def api(self, path, **params):
        answer = self._http.get(f"/api/v1/{path}", params=params).json()
        assert answer["status"] == "success", f"{params}: {answer}"
        return answer["data"]

    def _ready(self):
        assert self._process.poll() is None, "Prometheus has exited"
        try:
            return self._http.get("/-/ready").is_success
        except httpx.TransportError:
            return False
