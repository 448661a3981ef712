"""Write as a user of the simulator: python write.py NAME note TEXT, or NAME like AT_URI."""

import argparse
from datetime import UTC, datetime
from typing import Any

import httpx

SIMULATOR = "http://127.0.0.1:2600/_sim"
STANDPIPE = "http://127.0.0.1:2480"

http = httpx.Client(timeout=70, trust_env=False)


def post(url: str, **body: Any) -> Any:
    answer = http.post(url, json=body)
    if answer.is_error:
        raise SystemExit(answer.text)
    return answer.json()


def accounts() -> Any:
    return http.get(f"{SIMULATOR}/truth", params={"values": "false"}).json()


def log_in(handle: str) -> str:
    """Stands for OAuth, and opens the account if it is new."""
    known = [did for did, account in accounts().items() if account["handle"] == handle]
    did: str = known[0] if known else act("create_account", handle=handle)
    return did


def create_record(did: str, collection: str, value: dict[str, str]) -> tuple[str, str]:
    """Stands for com.atproto.repo.createRecord, which answers with `uri` and `commit.rev`."""
    path = act("create", did=did, collection=collection, value=value)
    return f"at://{did}/{path}", accounts()[did]["rev"]


def act(action: str, **arguments: Any) -> Any:
    return post(f"{SIMULATOR}/act", action=action, **arguments)["result"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("kind", choices=["note", "like"])
    parser.add_argument("content")
    given = parser.parse_args()

    did = log_in(f"{given.name}.sim.test")
    value = {"text" if given.kind == "note" else "subject": given.content}
    value["createdAt"] = datetime.now(UTC).isoformat()
    uri, rev = create_record(did, f"com.example.{given.kind}", value)
    post(f"{STANDPIPE}/admin/repos/wait", did=did, rev=rev, timeout=60)
    print(uri)
