"""A real Kubernetes API server, and a stand-in for the nodes and controllers that it lacks."""

import base64
import json
import os
import secrets
import shutil
import ssl
import subprocess
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streams.broker.ports import free_port
from streams.broker.tether import tethered
from tests.deploy.containers import POD_IP, Container, stop_all
from tests.support.shared import program
from tests.support.waiting import wait_until

GROUPS = {
    "statefulsets": "apis/apps/v1",
    "deployments": "apis/apps/v1",
    "jobs": "apis/batch/v1",
    "configmaps": "api/v1",
    "pods": "api/v1",
    "secrets": "api/v1",
    "services": "api/v1",
}


@contextmanager
def api_server(folder):
    """Run etcd and kube-apiserver on loopback, and yield a `Cluster`."""
    etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token = free_port(), secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},tester,tester,system:masters\n")
    (folder / "accounts.key").write_bytes(
        ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    options = {
        "etcd": {
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        },
        "kube-apiserver": {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "cert-dir": ".",
            "token-auth-file": "tokens.csv",
            "service-account-issuer": "tests",
            "service-account-key-file": "accounts.key",
            "service-account-signing-key-file": "accounts.key",
            "service-cluster-ip-range": "10.96.0.0/24",
            "disable-admission-plugins": "ServiceAccount",  # no controller makes the default one
        },
    }
    with ExitStack() as stack:
        for name, flags in options.items():
            log = stack.enter_context((folder / f"{name}.log").open("wb"))
            argv = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            stack.enter_context(
                subprocess.Popen(
                    tethered(argv),
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    cwd=folder,
                    start_new_session=True,
                )
            )
        wait_until((folder / "apiserver.key").exists, 120, f"kube-apiserver in {folder}")
        cluster = Cluster(folder, f"https://127.0.0.1:{port}", token)
        stack.enter_context(cluster.http)
        wait_until(cluster.ready, 120, f"kube-apiserver in {folder}")
        yield cluster


class Cluster:
    """The API server, for kubectl, Helm and plain requests."""

    def __init__(self, folder, url, token):
        authority = folder / "apiserver.crt"
        self.http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=authority),
            timeout=60,
            trust_env=False,
        )
        server = {"server": url, "certificate-authority": str(authority)}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "KUBECONFIG": str(folder / "kubeconfig"),
        }

    def ready(self):
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def run(self, name, *arguments, stdin=None):
        """Run kubectl or helm, which must succeed without a warning, and return its output."""
        done = subprocess.run(
            [program(name), *map(str, arguments)],
            input=stdin,
            env=self.environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert "warning" not in done.stderr.lower(), done.stderr
        return done.stdout

    def create_namespace(self, name):
        """A namespace that refuses any pod outside the `restricted` security standard."""
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        body = {"metadata": {"name": name, "labels": labels}}
        self.http.post("/api/v1/namespaces", json=body).raise_for_status()

    def objects(self, namespace, kind):
        """Objects of a kind, by name."""
        items = self.http.get(f"/{GROUPS[kind]}/namespaces/{namespace}/{kind}").json()["items"]
        return {item["metadata"]["name"]: item for item in items}

    def set_status(self, namespace, kind, name, status):
        answer = self.http.patch(
            f"/{GROUPS[kind]}/namespaces/{namespace}/{kind}/{name}/status",
            content=json.dumps({"status": status}),
            headers={"Content-Type": "application/merge-patch+json"},
        )
        assert answer.is_success, answer.text


class Node:
    """Runs what the API server holds for one namespace, as local processes."""

    def __init__(self, cluster, namespace, image, folder):
        self.pods = {}
        self.hook_log = ""
        self._cluster = cluster
        self._namespace = namespace
        self._image = image
        self._folder = folder
        self._templates = {}

    def helm(self, *arguments):
        """Run Helm and the hooks that it waits for, then the workloads. True if it succeeded."""
        argv = [program("helm"), "--namespace", self._namespace, *map(str, arguments)]
        with subprocess.Popen(argv, env=self._cluster.environment) as helm:
            try:
                wait_until(lambda: self._run_hooks() or helm.poll() is not None, 200, "Helm")
            finally:
                helm.kill()
        self._reconcile()
        return helm.returncode == 0

    def url(self, service):
        """Where a pod behind a Service is."""
        [port] = self._objects("services")[service]["spec"]["ports"]
        return self._resolved(f"http://{service}:{port['port']}")

    def secret(self, name):
        data = self._objects("secrets")[name]["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _objects(self, kind):
        return self._cluster.objects(self._namespace, kind)

    def _run_hooks(self):
        for name, job in self._objects("jobs").items():
            if not job["status"] and "deletionTimestamp" not in job["metadata"]:
                status = _job_status(self._run_to_the_end(name, job["spec"]["template"]))
                self._cluster.set_status(self._namespace, "jobs", name, status)
        for name, pod in self._objects("pods").items():
            if pod["status"]["phase"] == "Pending":
                phase = "Succeeded" if self._run_to_the_end(name, pod) else "Failed"
                self._cluster.set_status(self._namespace, "pods", name, {"phase": phase})

    def _run_to_the_end(self, name, pod):
        container = self._start(name, pod)
        status = container.wait()
        self.hook_log = container.log()
        return status == 0

    def _reconcile(self):
        workloads = self._objects("statefulsets") | self._objects("deployments")
        wanted = {
            f"{name}-{ordinal}": workload["spec"]["template"]
            for name, workload in workloads.items()
            for ordinal in range(workload["spec"]["replicas"])
        }
        stale = [name for name in self.pods if wanted.get(name) != self._templates[name]]
        stop_all([self.pods.pop(name) for name in stale])
        self._templates = wanted
        for name in wanted.keys() - self.pods.keys():
            self.pods[name] = self._start(name, wanted[name])
        for name, template in wanted.items():
            [container] = template["spec"]["containers"]
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                request = container[probe]["httpGet"]
                self.pods[name].wait_for_200(_port(template, request["port"]), request["path"])

    def _start(self, name, pod):
        [container] = pod["spec"]["containers"]
        folder = self._folder / name
        argv = [*container.get("command", ["standpipe"]), *container["args"]]
        environment = {each["name"]: self._value(name, each) for each in container.get("env", [])}
        mounts = {m["mountPath"]: folder / m["name"] for m in container.get("volumeMounts", [])}
        for volume in pod["spec"].get("volumes", []):
            if source := volume.get("configMap"):
                _project(self._objects("configmaps")[source["name"]], folder / volume["name"])
        return Container(self._image, folder, list(map(self._resolved, argv)), environment, mounts)

    def _value(self, pod_name, variable):
        source = variable.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            return self.secret(secret["name"])[secret["key"]]
        if field := source.get("fieldRef"):
            return {"metadata.name": pod_name, "status.podIP": POD_IP}[field["fieldPath"]]
        return variable["value"].replace("$$", "$")

    def _resolved(self, text):
        """Replace a Service's URL with that of a pod which it selects."""
        for service_name, service in self._objects("services").items():
            [port] = service["spec"]["ports"]
            for name, pod in self.pods.items():
                template = self._templates[name]
                if service["spec"]["selector"].items() <= template["metadata"]["labels"].items():
                    local = pod.url(_port(template, port["targetPort"]))
                    text = text.replace(f"http://{service_name}:{port['port']}", local)
        return text


def _project(config_map, folder):
    """Lay a ConfigMap out as a kubelet does: links, through a link, into a hidden folder."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "..2026_01_01").mkdir(parents=True)
    (folder / "..data").symlink_to("..2026_01_01")
    for name, text in config_map["data"].items():
        (folder / "..data" / name).write_text(text)
        (folder / name).symlink_to(f"..data/{name}")


def _port(template, name):
    [container] = template["spec"]["containers"]
    return next(port["containerPort"] for port in container["ports"] if port["name"] == name)


def _job_status(succeeded):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    kinds = ("SuccessCriteriaMet", "Complete") if succeeded else ("FailureTarget", "Failed")
    status = {"startTime": now, "conditions": [{"type": kind, "status": "True"} for kind in kinds]}
    return status | ({"succeeded": 1, "completionTime": now} if succeeded else {"failed": 1})
