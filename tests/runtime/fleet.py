"""Workers of the toy role in processes of their own, and the proof that their output is exact."""

import asyncio
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx
from confluent_kafka import Producer
from prometheus_client.parser import text_string_to_metric_families

from streams.broker.ports import free_port
from streams.broker.tether import tethered
from streams.runtime.kafka import provision
from streams.settings import Settings
from tests.runtime.toy import link
from tests.support.kafka import TopicReader, produce
from tests.support.shared import ROOT
from tests.support.waiting import wait_until

KEYS = [b"key-%d" % number for number in range(40)]


class Worker:
    def __init__(self, fleet, name, settings):
        self.folder = fleet.folder / name
        self.log_path = fleet.folder / f"{name}.log"
        self.url = f"http://127.0.0.1:{free_port()}"
        own = {"data_dir": self.folder, "worker_bind": self.url.removeprefix("http://")}
        self.settings = fleet.options | own | settings
        self.process = None
        self._http = fleet.http

    def start(self, **environment):
        variables = {f"STANDPIPE_{k.upper()}": str(v) for k, v in self.settings.items()}
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                tethered([sys.executable, "-m", "tests.runtime.toy"]),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | variables | environment,
                cwd=ROOT,
                start_new_session=True,
            )
        return self

    def wait(self):
        code = self.process.wait(60)
        self.process.stdin.close()
        return code

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.wait()

    def kill(self):
        self.stop(signal.SIGKILL)

    def wipe(self):
        shutil.rmtree(self.folder)

    def log(self):
        return self.log_path.read_text()

    def probe(self, path, timeout=30):
        """The status of a GET, or None if there is no answer."""
        assert self.process.poll() is None, f"the worker has exited:\n{self.log()}"
        try:
            return self._http.get(self.url + path, timeout=timeout).status_code
        except httpx.TransportError:
            return None

    def wait_ready(self):
        wait_until(lambda: self.probe("/ready") == 200, 120, "a worker to be ready")
        return self

    def metric(self, name, **labels):
        text = self._http.get(f"{self.url}/metrics").text
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == f"standpipe_{name}" and labels.items() <= sample.labels.items()
        )

    def holds(self, active, standby=0):
        """Whether it is ready with just so many partitions."""
        if self.probe("/ready") != 200:
            return False
        states = ("active", "standby")
        return [self.metric("partitions", state=state) for state in states] == [active, standby]

    def wait_to_hold(self, active, standby=0):
        wait_until(lambda: self.holds(active, standby), 120, f"{active} active, {standby} standby")


class Fleet:
    """`client` is librdkafka's configuration, and `options` are settings by name."""

    def __init__(self, folder, broker, prefix, partitions=2, client=None, **options):
        self.folder, self.broker, self.prefix = folder, broker, prefix
        self.options = {
            "broker": broker,
            "topic_prefix": prefix,
            "partitions": f"repos={partitions},hosts=1,identity=1",
            "commit_interval": 0.02,
        } | options
        self.settings = Settings(**self.options)
        self.http = httpx.Client(trust_env=False, timeout=30)
        self.workers = []
        self.sent = {}
        self._client = client or {}
        self._numbers = itertools.count()
        self._readers = {}

    def __enter__(self):
        self.folder.mkdir(exist_ok=True)
        asyncio.run(provision.apply(self.settings))
        return self

    def __exit__(self, failure, *_):
        for worker in self.workers:
            worker.kill()
            if failure:
                print(worker.log_path.name, worker.log()[-6000:], sep="\n")
        for reader in self._readers.values():
            reader.close()
        self.http.close()

    def start(self, **settings):
        return self.add(**settings).start()

    def add(self, **settings):
        self.workers.append(Worker(self, f"worker-{len(self.workers)}", settings))
        return self.workers[-1]

    def frames(self, count):
        """Make up messages, and expect them in `events`."""
        numbers = itertools.islice(self._numbers, count)
        return [self.expect(KEYS[number % len(KEYS)], b"%d" % number) for number in numbers]

    def expect(self, key, value):
        self.sent.setdefault(key, []).append(value)
        return key, value

    def send(self, topic, pairs, **options):
        produce(self.broker, self.prefix + topic, pairs, **options, **self._client)

    def feed(self, count):
        self.send("frames", self.frames(count))

    def producer(self, **config):
        defaults = {"partitioner": "murmur2", "enable.idempotence": True, "log_level": 0}
        return Producer({"bootstrap.servers": self.broker} | defaults | self._client | config)

    @contextmanager
    def load(self):
        """Feed `frames` without a pause for the length of a block."""
        done, producer = threading.Event(), self.producer()

        def feed():
            while not done.wait(0.02):
                for key, value in self.frames(20):
                    producer.produce(self.prefix + "frames", value, key)

        thread = threading.Thread(target=feed)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        assert producer.flush(120) == 0

    def reader(self, topic):
        if topic not in self._readers:
            self._readers[topic] = TopicReader(self.broker, self.prefix + topic, **self._client)
        return self._readers[topic]

    def wait_for_progress(self):
        """Wait until all that has been fed by now is in `events`."""
        total = sum(map(len, list(self.sent.values())))
        return self.reader("events").wait_for(lambda records: len(records) >= total, 120)

    def assert_exact(self):
        """Every message was handled once and in order, on top of the right state."""
        found, wanted = {}, {}
        for record in self.wait_for_progress():
            found.setdefault(record.key, []).append(record.value)
        for key, values in self.sent.items():
            links = list(itertools.accumulate(values, link, initial=b""))[1:]
            wanted[key] = [each + value for each, value in zip(links, values, strict=True)]
        wrong = [key for key in found | wanted if found.get(key) != wanted.get(key)]
        assert not wrong
