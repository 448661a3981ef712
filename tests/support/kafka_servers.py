"""The brokers that tests run against."""

import os
from contextlib import contextmanager

from streams.broker.server import Broker

REDPANDA_IMAGE = "redpandadata/redpanda:v25.3.11"

# Read at import, before the environment is cleared for the tests.
CHOICE = os.environ.get("STANDPIPE_TEST_BROKER", "")

# A starved test machine must not make the controller think that its own broker has died.
PATIENT = {"broker.session.timeout.ms": "30000"}


def docker_answers():
    import docker

    try:
        docker.from_env(timeout=5).close()  # asks the engine for its version
    except docker.errors.DockerException:
        return False
    return True


@contextmanager
def shared_broker(folder):
    """Yield the address of the broker that `STANDPIPE_TEST_BROKER` asks for.

    That is `HOST:PORT`, `embedded` or `redpanda`; unset, Redpanda if Docker answers.
    """
    choice = CHOICE or ("redpanda" if docker_answers() else "embedded")
    if choice == "redpanda":
        with _redpanda() as bootstrap:
            yield bootstrap
    elif choice == "embedded":
        properties = {**PATIENT, "log.cleaner.backoff.ms": "500"}
        broker = Broker(folder, heap_mb=1024, properties=properties)
        broker.start()
        try:
            yield broker.bootstrap
        finally:
            broker.kill()
    else:
        yield choice


@contextmanager
def _redpanda():
    from testcontainers.community.kafka import RedpandaContainer

    with RedpandaContainer(REDPANDA_IMAGE) as container:
        for name, value in {
            "auto_create_topics_enabled": "false",
            "group_initial_rebalance_delay": "0",
            "group_min_session_timeout_ms": "1000",
            "kafka_batch_max_bytes": str(16 * 1024 * 1024),
            "log_compaction_interval_ms": "500",
        }.items():
            result = container.exec(["rpk", "cluster", "config", "set", name, value])
            assert result.exit_code == 0, result.output
        yield container.get_bootstrap_server()
