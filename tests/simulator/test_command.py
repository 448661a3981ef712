import json
import socket
import subprocess
import sys
from urllib.request import Request, urlopen

COMMAND = [sys.executable, "-c", "from streams.cli.commands.simulate import simulate; simulate()"]


def call(url, body=None):
    data = body and json.dumps(body).encode()
    with urlopen(Request(url, data, {"content-type": "application/json"}), timeout=30) as response:
        return json.load(response)


def test_it_serves_until_it_is_stopped():
    options = ["--json", "--repos", "4", "--records", "40", "--pdses", "2", "--rate", "50"]
    options += ["--mixed", "--offline-hosts", "1"]
    with subprocess.Popen([*COMMAND, *options], stdout=subprocess.PIPE) as process:
        try:
            urls = json.loads(process.stdout.readline())
            assert urls["run"].startswith(f"standpipe run --full-network --relay {urls['relay']} ")
            assert f" --app app.bsky.feed.post --jetstream {urls['jetstream']} " in urls["run_app"]
            assert call(urls["control"] + "/status")["rate"] == 50
            assert call(urls["control"] + "/rate", {"rate": 0})["rate"] == 0

            assert call(urls["jetstream"] + "/_health")["status"] == "ok"
            hosts = call(urls["relay"] + "/xrpc/com.atproto.sync.listHosts")["hosts"]
            assert [host["status"] for host in hosts] == ["active", "active", "offline"]

            truth = call(urls["control"] + "/truth")
            listed = call(urls["relay"] + "/xrpc/com.atproto.sync.listRepos")["repos"]
            assert len(listed) == 4
            assert {r["did"]: r["rev"] for r in listed} == {d: t["rev"] for d, t in truth.items()}
            assert {account["pds"] for account in truth.values()} == set(urls["pdses"])
        finally:
            process.terminate()
        assert process.wait(30) == 0


def test_a_taken_port_gives_one_sentence():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = subprocess.run([*COMMAND, "--port", str(port)], capture_output=True, text=True)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert line.startswith(f"Error: Cannot listen on ports {port}-")
