"""Bluesky's client library reads the same from the public port as from the reference PDS."""

import json
import subprocess
from pathlib import Path

import httpx
import pytest

from streams.broker.ports import free_port
from tests.e2e.test_reference_pds import EVERY_KIND, NOTE, notes, services
from tests.support.instance import Instance
from tests.support.reference_pds import INSTALLED, reference_pds
from tests.support.shared import program

pytestmark = pytest.mark.slow


def read(url, repo):
    command = [program("node"), Path(__file__).with_name("read.mjs"), INSTALLED, url, repo, NOTE]
    return json.loads(subprocess.check_output(command, timeout=120))


def test_records_and_their_pages_equal_those_of_the_pds(tmp_path, kafka, prefix, postgres):
    public = f"127.0.0.1:{free_port()}"
    settings = {"public_bind": public, "public_rate": 1000, "single_process": True}
    with (
        reference_pds(tmp_path / "pds") as pds,
        Instance(
            tmp_path,
            kafka,
            prefix,
            database=postgres.create_database(),
            **settings,
            **services(pds),
        ) as app,
    ):
        did = pds.create_account("alice")
        every_kind = EVERY_KIND | {"blob": pds.upload_blob(did, b"attached")}
        pds.write(did, notes(*range(60), "Z", "_", "~", "a:b") | {f"{NOTE}/kinds": every_kind})
        app.post("/admin/repos/wait", {"did": did, "timeout": 50})
        pds.write(did, {f"{NOTE}s/beside": {}}, notes(1, text="second"), notes(2))
        latest = f"{pds.url}/xrpc/com.atproto.sync.getLatestCommit"
        rev = httpx.get(latest, params={"did": did}, trust_env=False).json()["rev"]
        app.post("/admin/repos/wait", {"did": did, "rev": rev, "timeout": 50})

        expected = read(pds.url, did)
        assert len(expected["records"]) == 64
        assert expected["missing"] == {"status": 400, "error": "RecordNotFound"}
        assert read(f"http://{public}", did) == expected

        mini_doc = "/xrpc/blue.microcosm.identity.resolveMiniDoc?identifier=alice.test"
        app.wait_for(lambda: app.http.get(mini_doc).is_success)
        key = pds.signing_key(did).removeprefix("did:key:")
        identity = {"did": did, "handle": "alice.test", "pds": pds.url, "signing_key": key}
        assert app.get(mini_doc) == identity
        assert read(f"http://{public}", "alice.test") == expected
