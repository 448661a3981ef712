"""What the chart renders, without a cluster."""

import json
import subprocess

import pytest
import yaml

from streams import __version__
from streams.cli.settings import implied, loader
from streams.runtime.kafka.login import issuers
from streams.settings import ScopeSettings
from tests.monitoring.test_alerts import promtool
from tests.support.shared import ROOT, program

pytestmark = pytest.mark.slow

CHART = ROOT / "helm" / "standpipe"
ONE_APP = CHART / "examples" / "one-app.yaml"
WHOLE_NETWORK = CHART / "examples" / "whole-network.yaml"
APP_DATABASE = CHART / "examples" / "app-database.yaml"
POSTGRES = {"podSelector": {"matchLabels": {"app": "postgres"}}}
KUBE = {"serviceAccountAudience": "kafka"}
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
        each["name"]: each.get("value", "").replace("$$", "$")
        or "/".join(sorted(next(iter(each["valueFrom"].values())).values()))
        for each in variables
    }
    layer = loader.from_environment(environment)
    assert len(layer) == len(variables), "a variable is repeated, or is not a setting"
    return implied.settings_of(layer)


@pytest.mark.parametrize("example", sorted(ONE_APP.parent.iterdir()), ids=lambda path: path.stem)
def test_example_lints_and_gives_every_pod_valid_settings(example):
    linted = helm("lint", "--strict", CHART, f"--values={example}")
    assert linted.returncode == 0, linted.stdout
    workloads = [each for (kind, _), each in render(example).items() if kind in WORKLOADS]
    assert len(workloads) == 7 + (example == APP_DATABASE)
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
    assert objects["StatefulSet", "firehose"]["spec"]["replicas"] == 2
    scaled = objects["ScaledObject", "repos"]["spec"]
    assert (scaled["minReplicaCount"], scaled["maxReplicaCount"]) == (8, 16)


def test_each_role_scales_on_the_work_that_more_pods_would_do(tmp_path):
    database = {"existingSecret": "pg", "autoscaling": {"enabled": True}}
    objects = render(WHOLE_NETWORK, database=database, networkPolicy={"databaseTo": [POSTGRES]})
    samples = [
        ("queue_depth", "hosts", 'queue="export"', 9000),
        ("queue_depth", "hosts", 'queue="describe"', 500),
        ("stage_backlog_messages", "hosts", 'topic="jobs"', 3),
        ("queue_depth", "identity", 'queue="lookups"', 7000),
        ("queue_depth", "repos", 'queue="retries"', 1000),  # these wait for a time, not for a pod
        ("stage_backlog_messages", "repos", 'topic="frames"', 40),
        ("group_lag_events", "gateway", 'group="standpipe.database",pod="a"', 60),
        ("group_lag_events", "gateway", 'group="standpipe.database",pod="b"', 60),
        ("group_lag_events", "gateway", 'group="another"', 800),
    ]
    series = [
        {
            "series": f'standpipe_{name}{{namespace="default",service="standpipe-{role}",{more}}}',
            "values": str(value),
        }
        for name, role, more, value in samples
    ]
    checks = [
        {
            "expr": objects["ScaledObject", role]["spec"]["triggers"][0]["metadata"]["query"],
            "exp_samples": [{"labels": "{}", "value": value}],
        }
        for role, value in {"hosts": 9503, "identity": 7000, "repos": 40, "database": 60}.items()
    ]
    cases = {"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]}
    (tmp_path / "cases.yaml").write_text(json.dumps(cases))
    promtool("test", "rules", tmp_path / "cases.yaml")
    assert objects["ScaledObject", "database"]["spec"]["scaleTargetRef"]["kind"] == "Deployment"


@pytest.mark.parametrize("example", [ONE_APP, WHOLE_NETWORK], ids=lambda path: path.stem)
def test_hosts_reaches_its_most_pods_before_listings_pause(example):
    objects = render(
        example,
        roles={"hosts": {"autoscaling": {"enabled": True}}},
        serviceMonitor={"enabled": True},
        keda={"prometheusUrl": "http://prometheus:9090"},
    )
    scaled = objects["ScaledObject", "hosts"]["spec"]
    needed = scaled["maxReplicaCount"] * int(scaled["triggers"][0]["metadata"]["threshold"])
    assert needed <= settings_of(objects["StatefulSet", "hosts"]).max_pending


def test_no_role_of_the_production_example_can_be_all_on_one_node():
    objects = render(WHOLE_NETWORK)
    for (kind, name), each in objects.items():
        if kind in ("StatefulSet", "Deployment"):
            least = each["spec"].get("replicas")
            assert (least or objects["ScaledObject", name]["spec"]["minReplicaCount"]) >= 2
            spread = pod_of(each)["topologySpreadConstraints"]
            [hard] = [rule for rule in spread if rule["whenUnsatisfiable"] == "DoNotSchedule"]
            assert (hard["topologyKey"], hard["minDomains"]) == ("kubernetes.io/hostname", 2)


def test_conditions_reach_the_hooks_whole():
    where = ["com.example.note=contains(text, '$(HOME), $$5')", 'com.example.tag="a b" == `1`']
    objects = render(scope={"where": where, "backfill": "none"})
    for hook in ("apply", "rollback"):
        applied = settings_of(objects["Job", hook])
        assert (sorted(applied.where), applied.backfill) == (where, "none")


@pytest.mark.parametrize(
    ("sasl", "issuer"),
    [
        ({"tokenUrl": "https://id.example.com/token", "existingSecret": "id"}, "TokenServer"),
        (
            {"tokenUrl": "https://id.example.com/token", "existingSecret": "id", **KUBE},
            "TokenServer",
        ),
        (KUBE | {"extensions": {"logicalCluster": "lkc-1"}}, "TokenFile"),
        ({"awsRegion": "eu-west-1"}, "MskSigner"),
    ],
)
def test_each_kind_of_token_reaches_every_pod(sasl, issuer):
    objects = render(APP_DATABASE, kafka={"sasl": {"mechanism": "OAUTHBEARER", **sasl}})
    for workload in (each for (kind, _), each in objects.items() if kind in WORKLOADS):
        pod, settings = pod_of(workload), settings_of(workload)
        assert type(issuers.of(settings)).__name__ == issuer
        assert settings.sasl_extension == sasl.get("extensions", {})
        if file := settings.sasl_token_file:
            mounts = {m["mountPath"]: m["name"] for m in pod["containers"][0]["volumeMounts"]}
            [volume] = [v for v in pod["volumes"] if v["name"] == mounts[str(file.parent)]]
            token = {"serviceAccountToken": {"path": file.name, "audience": "kafka"}}
            assert volume["projected"]["sources"] == [token]


def test_the_public_ingress_reaches_only_the_public_port():
    objects = render(APP_DATABASE)
    assert ("Ingress", "gateway") not in objects
    [path] = objects["Ingress", "public"]["spec"]["rules"][0]["http"]["paths"]
    [port] = objects["Service", "public"]["spec"]["ports"]
    assert path["backend"]["service"] == {
        "name": "standpipe-public",
        "port": {"name": port["name"]},
    }
    assert port["targetPort"] == "public"
    admin, public = objects["NetworkPolicy", "gateway"]["spec"]["ingress"]
    assert admin["from"]
    assert public == {"ports": [{"port": "public"}]}


def test_only_the_writers_and_the_gateway_get_the_database():
    objects = render(
        WHOLE_NETWORK, database={"existingSecret": "pg"}, networkPolicy={"databaseTo": [POSTGRES]}
    )
    told = {
        n for (kind, n), each in objects.items() if kind in WORKLOADS and settings_of(each).database
    }
    let = {name for (_, name), each in objects.items() if json.dumps(POSTGRES) in json.dumps(each)}
    assert told == let == {"database", "gateway"}
    assert "ipBlock" not in json.dumps(objects["NetworkPolicy", "database"])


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
        ({"public": {"ingress": {"enabled": True}}}, "public.enabled"),
        ({"kafka": {"sasl": {"mechanism": "OAUTHBEARER"}}}, "kafka.sasl.tokenUrl"),
        ({"kafka": {"sasl": {"awsRegion": "eu-west-1"}}}, "OAUTHBEARER"),
        ({"settings": {"database": "postgresql://in:the@clear"}}, "database"),
        ({"database": {"lexiconsConfigMap": "mine"}}, "database.existingSecret"),
        (
            {"database": {"existingSecret": "pg"}, "networkPolicy": {"kafkaTo": [POSTGRES]}},
            "networkPolicy.databaseTo",
        ),
    ],
)
def test_wrong_values_are_refused_by_name(values, named):
    done = helm("template", CHART, f"--values={ONE_APP}", values=values)
    assert done.returncode != 0
    assert named in done.stderr
