"""Fixtures and rules for the whole suite."""

import os
import secrets

import pytest

from tests.support.kafka import delete_topics
from tests.support.kafka_servers import shared_broker
from tests.support.shared import NO_VECTORS, TOOLS, vectors_dir


def pytest_configure():
    # A developer's own settings must not reach the code under test.
    for name in list(os.environ):
        if name.startswith(("STANDPIPE_", "TAP_")):
            del os.environ[name]
    # Nor may a machine's proxy come between a test and its servers, though pip may need it.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = ",".join(filter(None, ["localhost,127.0.0.1", direct]))
    # Tests start hundreds of processes, each of which would otherwise compile the source again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PATH"] = f"{TOOLS / 'bin'}{os.pathsep}{os.environ['PATH']}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    """CI can install everything but a Docker engine and data kept outside the repository."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if "Docker" not in reason and NO_VECTORS not in reason:
            report.outcome = "failed"
            report.longrepr = f"In CI a skip is a failure. {reason}"
    return report


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The `host:port` of a real broker, shared by the whole session."""
    with shared_broker(tmp_path_factory.mktemp("kafka")) as bootstrap:
        yield bootstrap


def _unique_prefix(request):
    prefix = f"t{secrets.token_hex(4)}."
    # Asked for now, so that the broker is torn down after this fixture.
    bootstrap = request.getfixturevalue("kafka") if "kafka" in request.fixturenames else None
    yield prefix
    if bootstrap:
        delete_topics(bootstrap, prefix)


@pytest.fixture
def prefix(request):
    """A topic prefix of this test's own. Its topics on `kafka` are deleted afterwards."""
    yield from _unique_prefix(request)


@pytest.fixture(scope="module")
def module_prefix(request):
    """Like `prefix`, for what a module's tests share."""
    yield from _unique_prefix(request)


@pytest.fixture(scope="session")
def vectors():
    """The folder of public test vectors."""
    return vectors_dir()
