"""The chart against a real API server, with its pods run as local processes."""

import json

import pytest

from streams.simulator.server import Simulator
from tests.deploy.kubernetes import Node, api_server
from tests.deploy.test_chart import CHART, WHOLE_NETWORK
from tests.support.kafka import TopicReader
from tests.support.truth import wait_for_truth

pytestmark = pytest.mark.slow

# Other projects define these. The stand-ins below take any fields.
CUSTOM_KINDS = {
    "ServiceMonitor": ("monitoring.coreos.com", "v1"),
    "PrometheusRule": ("monitoring.coreos.com", "v1"),
    "ScaledObject": ("keda.sh", "v1alpha1"),
}


def definition(kind, group, version):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster


def test_every_object_is_accepted_under_the_restricted_standard(cluster):
    for kind, (group, version) in CUSTOM_KINDS.items():
        cluster.run("kubectl", "create", "-f-", stdin=json.dumps(definition(kind, group, version)))
    cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all", "--timeout=60s")
    cluster.create_namespace("whole")
    release = "a-release-with-the-longest-name-that-helm-will-accept"
    options = ["--namespace=whole", release, CHART, f"--values={WHOLE_NETWORK}"]

    rendered = cluster.run("helm", "template", *options)
    strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
    cluster.run("kubectl", "create", *strictly, "-f-", stdin=rendered)

    notes = cluster.run("helm", "install", *options, "--no-hooks")
    assert "https://standpipe.example.com" in notes
    cluster.run("helm", "upgrade", *options, "--no-hooks", "--set=image.tag=next")
    workloads = cluster.objects("whole", "statefulsets") | cluster.objects("whole", "deployments")
    pods = [each["spec"]["template"]["spec"] for each in workloads.values()]
    assert [pod["containers"][0]["image"].split(":")[1] for pod in pods] == ["next"] * 5


@pytest.fixture
def node(cluster, image, tmp_path):
    cluster.create_namespace("app")
    node = Node(cluster, "app", image, tmp_path)
    yield node
    for name, pod in node.pods.items():
        pod.kill()
        print(f"--- {name}\n{pod.log()}")


@pytest.mark.timeout(600)
def test_installed_release_syncs_and_an_upgrade_widens_it(kafka, prefix, node, tmp_path):
    with Simulator(seed=7) as simulator, TopicReader(kafka, f"{prefix}events") as events:
        network = simulator.network
        first, *others = network.populate(repos=8, records=300)
        values = {
            "kafka": {"brokers": [kafka], "topicPrefix": prefix},
            "settings": {
                "relay": [network.relay.url],
                "plc": network.plc.url,
                "handle_resolver": network.resolver.url,
                "allow_private_hosts": True,
            },
        }

        def deploy(**more):
            (tmp_path / "values.json").write_text(json.dumps(values | more))
            options = ["--install", f"--values={tmp_path / 'values.json'}"]
            return node.helm("upgrade", "standpipe", CHART, *options)

        assert deploy(scope={"did": [first]}), node.hook_log
        assert node.helm("test", "standpipe"), node.hook_log
        assert json.loads(node.hook_log.splitlines()[-1]) == {"status": "ok"}
        assert wait_for_truth(events, network, [first]).records.keys() == {first}
        status = node.pods["standpipe-gateway-0"].execute("standpipe", "status", "--json")
        assert json.loads(status)["config"]["mode"] == "manual"

        pods, secret = dict(node.pods), node.secret("standpipe")
        assert deploy(scope={"full_network": True}, roles={"repos": {"replicas": 2}}), node.hook_log
        assert node.pods.items() > pods.items(), "a new scope or replica must restart no pod"
        assert node.secret("standpipe") == secret
        for did in (first, *others):
            network.random_write(did)
        wait_for_truth(events, network)

        assert not deploy(scope={"full_network": True, "collection": ["app.bsky.feed.like"]})
        assert "--allow-narrowing" in node.hook_log

        assert node.helm("uninstall", "standpipe")
        assert node.pods == {}
