"""A real deployment for a test: `standpipe run`, or separate `standpipe worker` processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from streams.broker.ports import free_port
from streams.broker.tether import tethered
from streams.simulator.fold import Fold
from tests.support.kafka import TopicReader
from tests.support.waiting import wait_until

STANDPIPE = [sys.executable, "-m", "streams.cli"]
ROLES = ("firehose", "hosts", "identity", "repos", "gateway")
# Few partitions and short delays. The session timeout keeps its default: on a busy machine, a
# shorter one would move partitions in tests that do not mean to.
QUICK = {
    "partitions": {"hosts": 2, "identity": 1, "repos": 2},
    "commit_interval": 0.02,
    "redial_delay": 0.2,
    "redial_max_delay": 1,
    "page_retry_delay": 0.2,
    "page_retry_max_delay": 1,
    "ban_delay": 0.5,
    "ban_max_delay": 2,
    "dead_ban_max_delay": 4,
    "rate_limit_pause": 1,
    "handle_interval": 1,
    "retry_urgent_delay": 0.3,
    "retry_identity_delay": 0.5,
    "retry_unreadable_delay": 0.5,
    "retry_json_delay": 0.5,
    "retry_other_delay": 0.5,
    "grace": 0.5,
    "flood_max_delay": 2,
    "verifiers": 1,
}


def flags(settings):
    """Settings by field name, as arguments."""
    arguments = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            arguments.append(f"--{flag}" if value else f"--no-{flag}")
        elif isinstance(value, dict):
            arguments += [f"--{flag}={key}={item}" for key, item in value.items()]
        elif isinstance(value, list | tuple):
            arguments += [f"--{flag}={item}" for item in value]
        elif value is not None:
            arguments.append(f"--{flag}={value}")
    return arguments


def network_settings(simulator=None):
    """Every setting that would name a public host: the simulator's, or a port that is closed."""
    if simulator:
        net = simulator.network
        urls = {"relay": net.relay.url, "plc": net.plc.url, "handle_resolver": net.resolver.url}
    else:
        urls = dict.fromkeys(("relay", "plc", "handle_resolver"), f"http://127.0.0.1:{free_port()}")
    return urls | {"allow_private_hosts": True}


def check_local(settings):
    """Left out, these have public defaults; and without a relay, `app` means public Jetstreams."""
    missing = [name for name in ("relay", "plc") if not settings.get(name)]
    assert not missing, f"{missing} must be named, or the real network would be dialled"


def environment(folder, **more):
    """One in which commands find only the instances that were started in the same."""
    return os.environ | {"XDG_STATE_HOME": str(Path(folder) / "state")} | more


class Worker:
    """One worker process."""

    def __init__(self, name, pid, data_dir, url):
        self.name = name
        self.pid = pid
        self.data_dir = Path(data_dir)
        self.url = url

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)

    def freeze(self):
        os.kill(self.pid, signal.SIGSTOP)

    def thaw(self):
        os.kill(self.pid, signal.SIGCONT)

    def wipe(self):
        """Remove its disk, while it is dead."""
        shutil.rmtree(self.data_dir, ignore_errors=True)


class Deployment:
    """What both kinds share. Settings go by field name; None leaves one out."""

    def __init__(self, folder, broker, prefix, simulator=None, *, quick=True, env=None, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.prefix = prefix
        self.simulator = simulator
        self.env = environment(folder, **(env or {}))
        self.settings = {
            **(QUICK if quick else {}),
            **network_settings(simulator),
            "bind": f"127.0.0.1:{free_port()}",
            "broker": broker,
            "topic_prefix": prefix,
            **settings,
        }
        self.url = f"http://{self.settings['bind']}"
        password = self.settings.get("admin_password")
        self.http = httpx.Client(
            base_url=self.url, auth=password and ("admin", password), timeout=60, trust_env=False
        )
        self.log_path = self.folder / "standpipe.log"
        self.log_path.touch()
        self._readers = {}
        self._fold, self._folded = Fold(), 0

    def __enter__(self):
        try:
            self.start()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, failure=None, *_):
        if failure:
            print("The end of the log:", *self.log().splitlines()[-80:], sep="\n")
        self.close()

    def close(self):
        """End its processes at once, and its clients."""
        for reader in self._readers.values():
            reader.close()
        self._readers = {}
        self.http.close()
        self.kill()

    def log(self):
        """All that its processes have printed, over every start."""
        return self.log_path.read_text(errors="replace")

    def healthy(self):
        try:
            return self.http.get("/health").status_code == 200
        except httpx.TransportError:
            return False

    def wait_healthy(self, timeout=120):
        self.wait_for(self.healthy, timeout, "/health")

    def wait_for(self, condition, timeout=120, what=None):
        """Like `wait_until`, but it gives up as soon as a process has ended by itself."""
        return wait_until(lambda: self._check_alive() or condition(), timeout, what or condition)

    def get(self, path, **params):
        return _json(self.http.get(path, params=params or None))

    def post(self, path, body=None):
        return _json(self.http.post(path, json=body))

    def metrics(self):
        """The samples of every process."""
        return [
            sample
            for url in self._metrics_urls()
            for family in text_string_to_metric_families(self.http.get(f"{url}/metrics").text)
            for sample in family.samples
        ]

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        return sum(
            sample.value
            for sample in self.metrics()
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def cli(self, *arguments, check=True):
        """Run a command that is aimed at this deployment."""
        done = subprocess.run(
            [*STANDPIPE, *map(str, arguments)],
            env=self.env | self._aim(),
            capture_output=True,
            text=True,
            timeout=180,
            cwd=self.folder,
        )
        assert not (check and done.returncode), f"{arguments}: {done.stdout}{done.stderr}"
        return done

    @property
    def broker(self):
        return self.settings["broker"]

    def topic(self, name):
        return self.prefix + name

    def read(self, topic):
        """Every committed record of a topic, by the independent client."""
        if topic not in self._readers:
            self._readers[topic] = TopicReader(self.broker, self.topic(topic))
        return self._readers[topic].read()

    def events(self):
        return [record.json() for record in self.read("events") if record.value is not None]

    def dead_letters(self):
        return [record.json() for record in self.read("dead-letters")]

    def fold(self):
        records = self.read("events")
        for record in records[self._folded :]:
            self._fold.add(record.key, record.value)
        self._folded = len(records)
        return self._fold

    def wait_for_truth(self, dids=None, collections=None, *, handles=True, timeout=120):
        """Wait until `events` folds to the simulator's truth, each change once and in order."""
        differences = []

        def right():
            fold = self.fold()
            assert fold.violations == [], f"out of order or twice: {fold.violations[:10]}"
            network = self.simulator.network
            differences[:] = fold.differences(network, dids, collections, handles=handles)
            return not differences

        try:
            self.wait_for(right, timeout, "`events` to fold to the truth")
        except AssertionError as error:
            error.add_note("\n".join([f"{len(differences)} differences:", *differences[:20]]))
            raise
        return self._fold

    def worker(self, role, number=0):
        return next(each for each in self.workers() if each.name == f"{role}-{number}")

    def restart(self, **changes):
        self.stop()
        self.start(**changes)

    def _spawn(self, arguments, **env):
        check_local(self.settings)
        with self.log_path.open("ab") as log:
            return subprocess.Popen(
                tethered([*STANDPIPE, *arguments]),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=self.env | env,
                start_new_session=True,
            )

    def _aim(self):
        password = self.settings.get("admin_password")
        return {"STANDPIPE_ADMIN_PASSWORD": password} if password else {}


def _json(response):
    assert response.is_success, f"{response.url}: {response.status_code} {response.text}"
    return response.json() if response.content else None


def _end(process, number):
    """Signal a process and wait for its exit code."""
    if process is None:
        return None
    process.send_signal(number)
    try:
        return process.wait(60)
    finally:
        process.stdin.close()


class Instance(Deployment):
    """`standpipe run`; with no `broker`, on its embedded one."""

    process = None
    _embedded = None

    @property
    def broker(self):
        """An embedded broker's address is known once `run` has started."""
        if not (self.settings["broker"] or self._embedded):
            self._embedded = self.wait_for(self._note)["settings"]["broker"]
        return self.settings["broker"] or self._embedded

    @property
    def data_dir(self):
        return Path(self.settings.get("data_dir", self.folder / "data"))

    def start(self, wait=True, **changes):
        self.settings |= changes
        self.process = self._spawn(["run", *flags(self.settings | {"data_dir": self.data_dir})])
        if wait:
            self.wait_healthy()

    def stop(self):
        """Stop it as a service manager would, and return its exit code."""
        return _end(self.process, signal.SIGTERM)

    def kill(self):
        _end(self.process, signal.SIGKILL)

    def workers(self):
        """The workers as they are now: `run` replaces one that dies."""
        return [Worker(**worker) for worker in self._note()["workers"]]

    def _note(self):
        path = self.data_dir / "instance.json"
        return json.loads(path.read_text()) if path.exists() else None

    def _check_alive(self):
        if self.process and not self.process.stdin.closed and self.process.poll() is not None:
            last = self.log().splitlines()[-1:]
            raise AssertionError(f"`run` exited with {self.process.returncode}: {last}")

    def _metrics_urls(self):
        return [self.url]

    def _aim(self):
        return super()._aim() | {"STANDPIPE_DATA_DIR": str(self.data_dir)}


class OwnWorker(Worker):
    """A worker that the test starts and stops."""

    def __init__(self, deployment, role, number, **settings):
        name = f"{role}-{number}"
        own_port = number or role != "gateway"
        self.address = f"127.0.0.1:{free_port()}" if own_port else deployment.settings["bind"]
        super().__init__(name, None, deployment.folder / name, f"http://{self.address}")
        self.role = role
        self.process = None
        self._deployment = deployment
        self._settings = settings

    @property
    def running(self):
        """Whether it was started and has not been stopped or killed since."""
        return self.process is not None and not self.process.stdin.closed

    def answers(self):
        try:
            return self._deployment.http.get(f"{self.url}/live").is_success
        except httpx.TransportError:
            return False

    def start(self):
        own = {
            "data_dir": self.data_dir,
            "bind" if self.role == "gateway" else "worker_bind": self.address,
            "member_id": self.name if self._deployment.static else None,
        }
        arguments = ["worker", self.role, *flags(self._deployment.settings | own | self._settings)]
        self.process = self._deployment._spawn(arguments, STANDPIPE_PROCESS_NAME=self.name)
        self.pid = self.process.pid
        return self

    def stop(self):
        return _end(self.process, signal.SIGTERM)

    def kill(self):
        _end(self.process, signal.SIGKILL)


class Workers(Deployment):
    """`standpipe apply`, then separate workers that nobody restarts, as under Helm."""

    def __init__(self, *args, roles=ROLES, static=True, workers=None, **settings):
        super().__init__(*args, **{"cluster_secret": "shared by the workers"} | settings)
        self.static = static
        self._roles = roles
        self._workers = []
        for role in roles:
            for number in range((workers or {}).get(role, 1)):
                self._workers.append(OwnWorker(self, role, number))

    def apply(self, **changes):
        self.settings |= changes
        check_local(self.settings)
        return self.cli("apply", *flags(self.settings))

    def start(self, wait=True, **changes):
        """With only some of the roles there is no health to wait for, so it does not wait."""
        self.apply(**changes)
        for worker in self._workers:
            if not worker.running:
                worker.start()
        if wait and set(self._roles) == set(ROLES):
            self.wait_healthy()

    def add(self, role, **settings):
        """Start one more worker of a role, maybe with settings of its own."""
        number = sum(each.role == role for each in self._workers)
        worker = OwnWorker(self, role, number, **settings)
        self._workers.append(worker)
        return worker.start()

    def stop(self):
        """Stop every worker, and return an exit code that is 0 only if all were."""
        running = [worker for worker in self._workers if worker.running]
        for worker in running:
            worker.process.terminate()
        codes = [_end(worker.process, 0) for worker in running]
        return next(filter(None, codes), 0)

    def kill(self):
        for worker in self._workers:
            worker.kill()

    def workers(self):
        return list(self._workers)

    def _check_alive(self):
        for worker in self._workers:
            if worker.running and worker.process.poll() is not None:
                raise AssertionError(f"{worker.name} exited with {worker.process.returncode}")

    def _metrics_urls(self):
        return [worker.url for worker in self._workers if worker.running]

    def _aim(self):
        names = ("bind", "broker", "topic_prefix", "plc", "handle_resolver", "allow_private_hosts")
        given = {f"STANDPIPE_{name.upper()}": self.settings[name] for name in names}
        return super()._aim() | {key: str(value) for key, value in given.items() if value}
