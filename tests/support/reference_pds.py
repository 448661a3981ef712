"""Bluesky's reference PDS with a PLC directory, run for real, and a client for them."""

import secrets
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from streams.broker.ports import free_port
from streams.broker.tether import tethered
from tests.support.shared import ROOT, TOOLS, program
from tests.support.waiting import wait_until

INSTALLED = TOOLS / "reference-pds"
START = ROOT / "tests" / "tools" / "reference-pds" / "start.mjs"


@contextmanager
def reference_pds(folder):
    """Run both servers on loopback with their data in `folder`, and yield a `ReferencePds`."""
    if not (INSTALLED / "installed.json").exists():
        pytest.skip("the reference PDS is not installed: run tests/tools/install")
    ports = [str(free_port()) for _ in range(3)]
    password = secrets.token_hex(16)
    folder.mkdir(exist_ok=True)
    log = folder / "pds.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(
            tethered([program("node"), str(START), str(INSTALLED), *ports, password]),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=folder,
            start_new_session=True,
        ) as node,
        httpx.Client(timeout=120, trust_env=False) as http,
    ):
        wait_until(lambda: node.poll() is not None or "ready\n" in log.read_text(), 120, "the PDS")
        assert node.returncode is None, log.read_text()
        yield ReferencePds(http, *(f"http://localhost:{port}" for port in ports), password)


class ReferencePds:
    """Acts as the PDS's users and as its operator. Accounts are named by DID."""

    def __init__(self, http, plc_url, url, control_url, admin_password):
        self.url = url
        self.plc_url = plc_url
        self._http = http
        self._control_url = control_url
        self._admin = ("admin", admin_password)
        self._tokens = {}

    def create_account(self, name):
        """Make `name.test` and return its DID."""
        account = {
            "handle": f"{name}.test",
            "email": f"{name}@example.com",
            "password": secrets.token_hex(16),
        }
        session = self._call("POST", "server.createAccount", json=account).json()
        self._tokens[session["did"]] = session["accessJwt"]
        return session["did"]

    def write(self, did, create=None, update=None, delete=()):
        """Make one commit. `create` and `update` map paths to values; `delete` lists paths."""
        writes = [
            *(_operation("create", *item) for item in (create or {}).items()),
            *(_operation("update", *item) for item in (update or {}).items()),
            *(_operation("delete", path) for path in delete),
        ]
        body = {"repo": did, "writes": writes, "validate": False}
        self._call("POST", "repo.applyWrites", did, json=body)

    def upload_blob(self, did, content):
        """Store a blob and return the reference that a record holds."""
        upload = self._call("POST", "repo.uploadBlob", did, "text/plain", content=content)
        return upload.json()["blob"]

    def change_handle(self, did, handle):
        self._call("POST", "identity.updateHandle", did, json={"handle": handle})

    def deactivate(self, did):
        self._call("POST", "server.deactivateAccount", did, json={})

    def activate(self, did):
        self._call("POST", "server.activateAccount", did)

    def export(self, did):
        return self._call("GET", "sync.getRepo", params={"did": did}).content

    def import_repo(self, did, car):
        self._call("POST", "repo.importRepo", did, "application/vnd.ipld.car", content=car)

    def take_down(self, did, applied=True):
        body = {
            "subject": {"$type": "com.atproto.admin.defs#repoRef", "did": did},
            "takedown": {"applied": applied},
        }
        self._call("POST", "admin.updateSubjectStatus", json=body, auth=self._admin)

    def delete_account(self, did):
        self._call("POST", "admin.deleteAccount", json={"did": did}, auth=self._admin)

    def rotate_key(self, did):
        _checked(self._http.post(f"{self._control_url}/rotate-key/{did}"))

    def tombstone(self, did):
        _checked(self._http.post(f"{self._control_url}/tombstone/{did}"))

    def signing_key(self, did):
        data = _checked(self._http.get(f"{self.plc_url}/{did}/data")).json()
        return data["verificationMethods"]["atproto"]

    def records(self, did):
        """What `listRecords` says the repo holds, as {path: (CID, value)}."""
        found = {}
        described = self._call("GET", "repo.describeRepo", params={"repo": did}).json()
        for collection in described["collections"]:
            params = {"repo": did, "collection": collection, "limit": 100}
            while True:
                page = self._call("GET", "repo.listRecords", params=params).json()
                for record in page["records"]:
                    path = record["uri"].removeprefix(f"at://{did}/")
                    found[path] = (record["cid"], record["value"])
                if not page.get("cursor"):
                    break
                params["cursor"] = page["cursor"]
        return found

    def _call(self, verb, method, did=None, content_type=None, **request):
        headers = {"Authorization": f"Bearer {self._tokens[did]}"} if did else {}
        if content_type:
            headers["Content-Type"] = content_type
        url = f"{self.url}/xrpc/com.atproto.{method}"
        return _checked(self._http.request(verb, url, headers=headers, **request))


def _operation(action, path, value=None):
    collection, rkey = path.split("/")
    operation = {
        "$type": f"com.atproto.repo.applyWrites#{action}",
        "collection": collection,
        "rkey": rkey,
    }
    return operation if value is None else operation | {"value": {"$type": collection, **value}}


def _checked(response):
    assert response.is_success, f"{response.url}: {response.status_code} {response.text}"
    return response
