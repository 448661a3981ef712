"""The chart against a real API server, with its pods run as local processes."""

import json
import os

import httpx
import psycopg
import pytest

from streams.simulator.server import Simulator
from tests.deploy.kubernetes import Node, api_server
from tests.deploy.test_chart import APP_DATABASE, CHART, WHOLE_NETWORK
from tests.support.kafka import TopicReader
from tests.support.truth import fold_of, wait_for_truth
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

# A folder with the published definitions of `CUSTOM_KINDS`. Without it, they may have any field.
PUBLISHED = os.environ.get("CHART_TEST_CRDS")
LIKE = "app.bsky.feed.like"
LIKE_LEXICON = {
    "lexicon": 1,
    "id": LIKE,
    "defs": {
        "main": {
            "type": "record",
            "key": "any",
            "record": {"type": "object", "properties": {"createdAt": {"type": "string"}}},
        }
    },
}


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


def test_every_object_is_accepted_by_its_schema_and_the_restricted_standard(cluster):
    if PUBLISHED:
        cluster.run("kubectl", "create", f"--filename={PUBLISHED}")
    else:
        for kind, (group, version) in CUSTOM_KINDS.items():
            made_up = json.dumps(definition(kind, group, version))
            cluster.run("kubectl", "create", "-f-", stdin=made_up)
    cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all", "--timeout=60s")
    cluster.create_namespace("whole")
    release = "a-release-with-the-longest-name-that-helm-will-accept"
    options = ["--namespace=whole", release, CHART, f"--values={APP_DATABASE}"]
    options += [
        f"--values={WHOLE_NETWORK}",
        "--set=database.autoscaling.enabled=true,public.service.type=LoadBalancer",
        "--set=kafka.sasl.mechanism=OAUTHBEARER,kafka.sasl.serviceAccountAudience=kafka",
        "--set=networkPolicy.databaseTo[0].ipBlock.cidr=fd00::/64",
    ]

    rendered = cluster.run("helm", "template", *options)
    strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
    cluster.run("kubectl", "create", *strictly, "-f-", stdin=rendered)
    for field in ("maxReplicaCount", "jobLabel", "annotations") if PUBLISHED else ():
        misspelt = rendered.replace(f" {field}:", f" {field}z:")
        with pytest.raises(AssertionError, match=rf'unknown field "spec\S*\.{field}z"'):
            cluster.run("kubectl", "create", *strictly, "-f-", stdin=misspelt)

    notes = cluster.run("helm", "install", *options, "--no-hooks")
    assert "https://standpipe.example.com" in notes
    cluster.run("helm", "upgrade", *options, "--no-hooks", "--set=image.tag=next")
    workloads = cluster.objects("whole", "statefulsets") | cluster.objects("whole", "deployments")
    pods = [each["spec"]["template"]["spec"] for each in workloads.values()]
    assert [pod["containers"][0]["image"].split(":")[1] for pod in pods] == ["next"] * 6


@pytest.fixture
def node(cluster, image, tmp_path):
    cluster.create_namespace("app")
    node = Node(cluster, "app", image, tmp_path)
    yield node
    for name, pod in node.pods.items():
        pod.kill()
        print(f"--- {name}\n{pod.log()}")


@pytest.mark.timeout(600)
def test_a_release_syncs_into_postgres_is_widened_and_is_rolled_back(
    cluster,
    kafka,
    prefix,
    node,
    postgres,
    tmp_path,
):
    url = postgres.create_database()
    create = "kubectl", "--namespace=app", "create"
    cluster.run(*create, "secret", "generic", "pg", f"--from-literal=url={url}")
    cluster.run(
        *create, "configmap", "nsids", f"--from-literal=like.json={json.dumps(LIKE_LEXICON)}"
    )
    with Simulator(seed=7) as simulator, TopicReader(kafka, f"{prefix}events") as events:
        network = simulator.network
        first, *others = network.populate(repos=8, records=300)
        values = {
            "kafka": {"brokers": [kafka], "topicPrefix": prefix},
            "database": {"existingSecret": "pg", "lexiconsConfigMap": "nsids"},
            "public": {"enabled": True},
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

        assert deploy(scope={"did": [first], "collection": [LIKE]}), node.hook_log
        assert node.helm("test", "standpipe"), node.hook_log
        assert json.loads(node.hook_log.splitlines()[-1]) == {"status": "ok"}
        wait_until(lambda: not fold_of(events).differences(network, [first], [LIKE]), 120)
        assert fold_of(events).records.keys() == {first}
        status = node.pods["standpipe-gateway-0"].execute("standpipe", "status", "--json")
        assert json.loads(status)["config"]["mode"] == "manual"

        pods, secret = dict(node.pods), node.secret("standpipe")
        values["database"]["replicas"] = 2
        assert deploy(scope={"full_network": True}, roles={"repos": {"replicas": 2}}), node.hook_log
        assert node.pods.items() > pods.items(), "a new scope or replica must restart no pod"
        assert node.secret("standpipe") == secret
        for did in (first, *others):
            network.random_write(did)
        held = wait_for_truth(events, network).records
        paths = [path for records in held.values() for path in records]
        likes = sum(path.startswith(f"{LIKE}/") for path in paths)
        with psycopg.connect(url, autocommit=True) as reader:
            counts = "SELECT (SELECT count(*) FROM records), count(*) FROM app_bsky_feed_like"
            wait_until(lambda: reader.execute(counts).fetchone() == (len(paths), likes), 120)
        with httpx.Client(base_url=node.url("standpipe-public"), trust_env=False) as public:
            asked = {"repo": first, "collection": LIKE}
            assert public.get("/xrpc/com.atproto.repo.listRecords", params=asked).json()["records"]
            assert public.get("/admin/status").status_code == 404

        assert not deploy(scope={"full_network": True, "collection": [LIKE]})
        assert "--allow-narrowing" in node.hook_log
        assert node.helm("rollback", "standpipe", 1), node.hook_log
        assert "keeps the wider scope" in node.hook_log
        assert node.pods.keys() == pods.keys()
        network.random_write(others[0])
        wait_for_truth(events, network)

        assert node.helm("uninstall", "standpipe")
        assert node.pods == {}
