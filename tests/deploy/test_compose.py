"""The Compose file, the image that it builds and the workflow, as far as they go without Docker."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import psycopg
import pytest
import yaml

from streams.broker.ports import free_port, is_free
from streams.cli.settings import implied, loader
from tests.deploy.containers import Container, stop_all
from tests.support.kafka import TopicReader
from tests.support.kafka_servers import REDPANDA_IMAGE
from tests.support.shared import ROOT, program
from tests.support.truth import fold_of
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

ROLES = ["firehose", "hosts", "identity", "repos", "database", "gateway"]
SIMULATOR_PORTS = range(4000, 4008)


def project(*options, **variables):
    done = subprocess.run(
        [program("docker-compose"), *options, "config", "--format=json"],
        cwd=ROOT,
        env={"PATH": os.environ["PATH"], **variables},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def services():
    return project()["services"]


def mounted_files(service):
    binds = [volume for volume in service.get("volumes", []) if volume["type"] == "bind"]
    return {volume["target"]: Path(volume["source"]) for volume in binds}


def test_ports_are_on_loopback_and_redpanda_is_the_one_that_tests_use(services):
    published = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in published] == ["127.0.0.1"] * 6
    assert services["redpanda"]["image"] == REDPANDA_IMAGE


def test_one_switch_selects_the_real_network_and_its_own_volumes():
    simulated, live = project(), project("--env-file=compose/live.env")
    assert live["services"]["simulator"]["scale"] == 0
    assert live["volumes"]["redpanda"]["name"] != simulated["volumes"]["redpanda"]["name"]
    for name in ("apply", *ROLES):
        layer = loader.from_environment(live["services"][name]["environment"])
        settings = implied.settings_of(layer)
        assert settings.signal
        assert (settings.discovery, settings.backfill) == ("directory", "auto")
        assert settings.jetstream == implied.BLUESKY_JETSTREAMS
        assert not {"relay", "plc", "handle_resolver", "allow_private_hosts"} & layer.keys()


def test_the_database_is_the_one_that_postgres_makes_and_lexicons_are_optional(services, tmp_path):
    chosen = project(DATABASE_PASSWORD="mine", LEXICONS=str(tmp_path))["services"]
    server = chosen["postgres"]["environment"]
    for role in ("database", "gateway"):
        url = httpx.URL(chosen[role]["environment"]["STANDPIPE_DATABASE"])
        assert (url.host, url.password) == ("postgres", server["POSTGRES_PASSWORD"])
        assert url.username == url.path[1:] == server["POSTGRES_USER"]
    writer = chosen["database"]
    assert mounted_files(writer) == {writer["environment"]["STANDPIPE_LEXICONS"]: tmp_path}
    assert not services["database"]["environment"]["STANDPIPE_LEXICONS"]


def test_the_image_has_every_extra(image):
    check = "import aws_msk_iam_sasl_signer, psycopg, pyarrow.parquet"
    subprocess.run([image / "bin" / "python", "-c", check], check=True)


def test_the_image_has_the_compiled_core(image):
    check = "from streams.atproto import compiled; assert compiled.load({})[0]"
    subprocess.run([image / "bin" / "python", "-I", "-c", check], check=True)


def test_prometheus_has_the_alerts_and_scrapes_every_role(services, tmp_path):
    for target, source in mounted_files(services["prometheus"]).items():
        shutil.copy(source, tmp_path / Path(target).name)
    config = tmp_path / "prometheus.yml"
    checked = subprocess.check_output([program("promtool"), "check", "config", config], text=True)
    assert "1 rule files found" in checked

    [job] = yaml.safe_load(config.read_text())["scrape_configs"]
    scraped = {name: each["port"] for each in job["dns_sd_configs"] for name in each["names"]}
    assert scraped == {role: listening_port(services[role]) for role in ROLES}


def test_grafana_is_given_the_dashboard_where_it_looks(services):
    files = mounted_files(services["grafana"])
    provisioning = files["/etc/grafana/provisioning/dashboards/standpipe.yml"]
    [provider] = yaml.safe_load(provisioning.read_text())["providers"]
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert Path(home).parent == Path(provider["options"]["path"])
    assert json.loads(files[home].read_text())["panels"]


def test_workflow_passes_actionlint():
    workflows = list((ROOT / ".github" / "workflows").iterdir())
    subprocess.run([program("actionlint"), *workflows], check=True)


def listening_port(service):
    """The port that the service's health check asks."""
    return httpx.URL(service["healthcheck"]["test"][-1]).port


def consecutive_ports():
    first = free_port()
    return first if all(is_free(first + n) for n in range(len(SIMULATOR_PORTS))) else None


@pytest.fixture
def database_url(postgres):
    return postgres.create_database()


@pytest.fixture
def start(services, image, kafka, prefix, database_url, tmp_path):
    """Start a service, with this machine's addresses in place of those on Compose's network."""
    shift = wait_until(consecutive_ports) - SIMULATOR_PORTS[0]
    addresses = {"redpanda:9092": kafka, "0.0.0.0": "127.0.0.1", "simulator": "127.0.0.1"}
    addresses[services["database"]["environment"]["STANDPIPE_DATABASE"]] = database_url
    for port in SIMULATOR_PORTS:
        addresses[str(port)] = str(port + shift)
        addresses[f"http://simulator:{port}"] = f"http://127.0.0.1:{port + shift}"
    in_image = dict(re.findall(r"(STANDPIPE_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()))
    started = {}

    def start(name):
        service, folder = services[name], tmp_path / name
        argv = ["standpipe", *(addresses.get(word, word) for word in service["command"])]
        variables = service.get("environment", {}) | {"STANDPIPE_TOPIC_PREFIX": prefix}
        variables = {key: addresses.get(value, value) for key, value in variables.items()}
        paths = [*service["tmpfs"], *(volume["target"] for volume in service.get("volumes", []))]
        mounts = {"/data": folder / "root"} | {path: folder / path[1:] for path in paths}
        started[name] = Container(image, folder, argv, in_image | variables, mounts)
        return started[name]

    yield start
    for name, container in started.items():
        container.kill()
        print(f"--- {name}\n{container.log()}")


@pytest.mark.timeout(600)
def test_services_sync_the_simulator(services, start, image, kafka, prefix, database_url):
    simulator = start("simulator")
    apply = start("apply")
    assert apply.wait() == 0, apply.log()
    control = wait_until(lambda: re.search(r"(http\S+)/truth", simulator.log()))[1]
    workers = {role: start(role) for role in ROLES}

    for role, worker in workers.items():
        _, python, *check, url = services[role]["healthcheck"]["test"]
        port, path = listening_port(services[role]), httpx.URL(url).path
        worker.wait_for_200(port, path)
        subprocess.run([image / "bin" / python, *check, worker.url(port) + path], check=True)

    with (
        httpx.Client(base_url=control, trust_env=False, timeout=60) as http,
        TopicReader(kafka, f"{prefix}events") as events,
    ):
        events.wait_for(lambda records: any(b'"live":true' in (r.value or b"") for r in records))
        http.post("/rate", json={"rate": 0}).raise_for_status()

        def right():
            truth, held = http.get("/truth").json(), fold_of(events).records
            return truth and all(
                {path: value for path, (_, value) in held[did].items()} == account["values"]
                for did, account in truth.items()
            )

        wait_until(right, 120, "the simulator's truth")
        count = sum(map(len, fold_of(events).records.values()))

    with psycopg.connect(database_url, autocommit=True) as reader:
        wait_until(
            lambda: reader.execute("SELECT count(*) FROM records").fetchone() == (count,), 120
        )

    stop_all([*workers.values(), simulator])
