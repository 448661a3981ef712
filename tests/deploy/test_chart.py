"""What the chart renders, without a cluster."""

import json
import subprocess

import pytest
import yaml

from streams import __version__
from streams.cli.settings import implied, loader
from streams.settings import ScopeSettings
from tests.support.shared import ROOT, program

pytestmark = pytest.mark.slow

CHART = ROOT / "helm" / "standpipe"
ONE_APP = CHART / "examples" / "one-app.yaml"
WHOLE_NETWORK = CHART / "examples" / "whole-network.yaml"
WORKLOADS = {"StatefulSet", "Deployment", "Job"}


def helm(*arguments, values=None):
    argv = [program("helm"), *arguments, "--values=-"]
    return subprocess.run(argv, input=json.dumps(values or {}), capture_output=True, text=True)


def render(example=ONE_APP, **values):
    """The objects, by kind and by their name without the release's."""
    done = helm("template", "standpipe", CHART, f"--values={example}", values=values)
    assert done.returncode == 0, done.stderr
    return {
        (each["kind"], each["metadata"]["name"].removeprefix("standpipe-")): each
        for each in yaml.safe_load_all(done.stdout)
        if each
    }


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def settings_of(workload):
    """What the product makes of a pod's variables. A referenced value stands as its source."""
    variables = pod_of(workload)["containers"][0]["env"]
    environment = {
        each["name"]: each.get("value")
        or "/".join(sorted(next(iter(each["valueFrom"].values())).values()))
        for each in variables
    }
    layer = loader.from_environment(environment)
    assert len(layer) == len(variables), "a variable is repeated, or is not a setting"
    return implied.settings_of(layer)


@pytest.mark.parametrize("example", [ONE_APP, WHOLE_NETWORK], ids=lambda path: path.stem)
def test_example_lints_and_gives_every_pod_valid_settings(example):
    linted = helm("lint", "--strict", CHART, f"--values={example}")
    assert linted.returncode == 0, linted.stdout
    workloads = [each for (kind, _), each in render(example).items() if kind in WORKLOADS]
    assert len(workloads) == 6
    for workload in workloads:
        assert settings_of(workload).broker.startswith("kafka")
        assert pod_of(workload)["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


def test_the_one_app_example_takes_the_cheap_ways():
    applied = settings_of(render()["Job", "apply"])
    assert (applied.discovery, applied.backfill) == ("directory", "auto")
    assert (applied.signal, applied.jetstream) == (("com.example.*",), implied.BLUESKY_JETSTREAMS)


def test_chart_names_this_release_and_every_scope_setting():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert schema["properties"]["scope"]["properties"].keys() == ScopeSettings.model_fields.keys()


def test_settings_keep_their_values_and_a_roles_own_win():
    shared = {
        "max_pending": 1_000_000,
        "commit_interval": 0.25,
        "allow_private_hosts": True,
        "relay": ["https://a.example.com", "https://b.example.com"],
        "topic_config": {"frames:retention.ms": 172_800_000},
        "contact": 'ops: "a" #1',
    }
    own = {"repos": {"settings": {"commit_interval": 0, "allow_private_hosts": False}}}
    objects = render(settings=shared, roles=own)
    hosts, repos = (settings_of(objects["StatefulSet", role]) for role in ("hosts", "repos"))
    assert (hosts.max_pending, hosts.commit_interval, hosts.allow_private_hosts) == (
        1_000_000,
        0.25,
        True,
    )
    assert hosts.relay == tuple(shared["relay"])
    assert hosts.topic_config == {"frames:retention.ms": "172800000"}
    assert hosts.contact == shared["contact"]
    assert (repos.commit_interval, repos.allow_private_hosts) == (0, False)
    assert repos.member_id == "metadata.name"


def test_existing_secrets_reach_the_pods_and_none_is_made():
    objects = render(
        WHOLE_NETWORK,
        kafka={"tls": {"clientSecret": "client"}},
        grants={"existingSecret": "grants"},
        roles={"repos": {"saslSecret": "repos-login"}},
    )
    assert not [kind for kind, _ in objects if kind == "Secret"]
    gateway, repos = objects["Deployment", "gateway"], objects["StatefulSet", "repos"]
    assert settings_of(gateway).admin_password.get_secret_value() == "admin-password/standpipe-auth"
    assert settings_of(gateway).sasl_username == "standpipe-kafka/username"
    assert settings_of(repos).sasl_username == "repos-login/username"

    for workload in (gateway, repos, objects["Job", "apply"]):
        pod, settings = pod_of(workload), settings_of(workload)
        secrets = {v["name"]: v["secret"]["secretName"] for v in pod["volumes"] if "secret" in v}
        mounts = pod["containers"][0]["volumeMounts"]
        mounted = {mount["mountPath"]: secrets.get(mount["name"]) for mount in mounts}
        files = [settings.broker_ca_file, settings.broker_key_file, settings.grants_file]
        assert [mounted[str(file.parent)] for file in files] == ["kafka-ca", "client", "grants"]


def test_without_persistence_tables_live_in_an_empty_dir():
    repos = render(persistence={"enabled": False})["StatefulSet", "repos"]
    assert "volumeClaimTemplates" not in repos["spec"]
    assert {"name": "data", "emptyDir": {"sizeLimit": "10Gi"}} in pod_of(repos)["volumes"]


def test_autoscaled_role_leaves_its_replicas_to_keda():
    objects = render(WHOLE_NETWORK)
    assert "replicas" not in objects["StatefulSet", "repos"]["spec"]
    assert objects["StatefulSet", "hosts"]["spec"]["replicas"] == 4
    scaled = objects["ScaledObject", "repos"]["spec"]
    assert (scaled["minReplicaCount"], scaled["maxReplicaCount"]) == (8, 16)


def test_only_the_gateway_admits_consumers_and_repos_has_no_way_out():
    policies = {
        name: json.dumps(each["spec"])
        for (kind, name), each in render(WHOLE_NETWORK).items()
        if kind == "NetworkPolicy"
    }
    assert [name for name, spec in policies.items() if '"ingress"}' in spec] == ["gateway"]
    assert [name for name, spec in policies.items() if "ipBlock" not in spec] == ["repos"]
    assert render()["NetworkPolicy", "repos"]["spec"]["policyTypes"] == ["Ingress"]


def test_alerts_and_dashboard_are_shipped_unchanged():
    objects = render(WHOLE_NETWORK)
    alerts = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())
    assert objects["PrometheusRule", "standpipe"]["spec"] == alerts
    dashboard = (CHART / "files" / "dashboard.json").read_text()
    assert objects["ConfigMap", "standpipe"]["data"] == {"standpipe.json": dashboard}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"kafka": {"brokers": []}}, "kafka.brokers"),
        ({"kafka": {"brokers": ["kafka"]}}, "brokers"),
        ({"kafka": {"sasl": {"mechanism": "PLAIN"}}}, "kafka.sasl.existingSecret"),
        ({"scope": {"fullNetwork": True}}, "fullNetwork"),
        ({"settings": {"admin_password": "in the clear"}}, "admin_password"),
        ({"roles": {"repo": {"replicas": 2}}}, "repo"),
        ({"roles": {"repos": {"autoscaling": {"enabled": True}}}}, "serviceMonitor.enabled"),
        ({"ingress": {"enabled": True}}, "ingress.host"),
    ],
)
def test_wrong_values_are_refused_by_name(values, named):
    done = helm("template", CHART, f"--values={ONE_APP}", values=values)
    assert done.returncode != 0
    assert named in done.stderr
