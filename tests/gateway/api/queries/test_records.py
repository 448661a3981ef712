"""The record queries, on both engines."""

from streams.gateway.api.queries import links, records
from tests.database.events import cid_of, delete, identity, put, write
from tests.gateway.samples import ALICE, BOB, NOTE
from tests.gateway.test_server import alone

GET, LIST = "/xrpc/com.atproto.repo.getRecord", "/xrpc/com.atproto.repo.listRecords"
BY_URI = "/xrpc/blue.microcosm.repo.getRecordByUri"
ODD = {"text": "nul \0 🦋 \\u0000 </script>", "float": 1.5e300, "large": 2**63 - 1, "none": None}


def uri(rkey, did=ALICE, collection=NOTE):
    return f"at://{did}/{collection}/{rkey}"


async def get(gateway, rkey, repo=ALICE, **more):
    """The answer, which must be the same by either name."""
    params = {"repo": repo, "collection": NOTE, "rkey": rkey, **more}
    status, answer = await gateway.ask("GET", GET, params=params)
    by_uri = await gateway.ask("GET", BY_URI, params={"at_uri": uri(rkey, repo), **more})
    assert by_uri == (status, answer)
    return answer if status == 200 else (status, answer["error"])


async def pages(gateway, repo=ALICE, **params):
    found = []
    while True:
        asked = {"repo": repo, "collection": NOTE, **params}
        status, page = await gateway.ask("GET", LIST, params=asked)
        assert status == 200, page
        if "cursor" not in page:
            assert page == {"records": []}
            return found
        found.append([each["uri"].rpartition("/")[2] for each in page["records"]])
        params["cursor"] = page["cursor"]


async def test_a_record_is_given_exactly_by_did_or_handle_and_only_at_its_cid(served, database):
    write(database, [put(uri("a"), ODD), put(uri("unreadable"), None), identity(ALICE)])
    answer = {"uri": uri("a"), "cid": cid_of(ODD), "value": ODD}
    assert await get(served, "a") == answer
    assert await get(served, "a", "Alice.Test", cid=cid_of(ODD)) == answer
    listed = await served.ask("GET", LIST, params={"repo": "alice.test", "collection": NOTE})
    assert listed == (200, {"records": [answer], "cursor": "a"})
    assert await get(served, "a", cid=cid_of("older")) == (400, "RecordNotFound")
    assert await get(served, "unreadable") == (400, "RecordNotFound")
    write(database, [delete(uri("a"))])
    assert await get(served, "a") == (400, "RecordNotFound")


async def test_an_inactive_account_is_hidden_at_once_and_comes_back(served, database):
    write(database, [put(uri("a"), {"n": 1}), identity(ALICE, status="takendown")])
    for repo in (ALICE, "alice.test"):
        assert await get(served, "a", repo) == (400, "RecordNotFound")
        status, refusal = await served.ask("GET", LIST, params={"repo": repo, "collection": NOTE})
        assert (status, refusal["error"]) == (400, "InvalidRequest")
    write(database, [identity(ALICE)])
    assert await pages(served) == [["a"]]


async def test_a_handle_names_only_its_present_verified_owner(served, database):
    write(database, [put(uri("a"), {}), put(uri("b", BOB), {}), identity(ALICE)])
    write(database, [identity(ALICE, "handle.invalid"), identity(BOB)])
    assert await pages(served, "alice.test") == [["b"]]
    assert await get(served, "a", "handle.invalid") == (400, "RecordNotFound")


async def test_a_collection_is_listed_in_byte_order_both_ways(served, database):
    keys = ["-", "0", ":", "Z", "_", "a", "a.b", "~"]
    beside = [uri("x", collection=NOTE + more) for more in ("0", ".sub")] + [uri("x", ALICE + "a")]
    write(database, [put(each, {}) for each in (*map(uri, keys), *beside)])
    assert await pages(served) == [keys[::-1]]
    assert await pages(served, limit=5) == [keys[:2:-1], keys[2::-1]]
    assert await pages(served, limit=5, reverse="true") == [keys[:5], keys[5:]]


async def test_a_page_of_large_records_is_cut_short(served, database):
    write(database, [put(uri(number), {"text": "x" * 900_000}) for number in range(7)])
    assert await pages(served, reverse="true") == [list("01234"), list("56")]


async def test_bad_parameters_are_named(served):
    good = {"repo": ALICE, "collection": NOTE, "rkey": "a"}
    for path, name, value in [
        (GET, "repo", "no one"),
        (GET, "collection", "a.*"),
        (GET, "rkey", "a/b"),
        (LIST, "limit", 101),
        (LIST, "cursor", "\0"),
        (BY_URI, "at_uri", f"at://{ALICE}/{NOTE}"),
        (BY_URI, "at_uri", f"{ALICE}/{NOTE}/a"),
    ]:
        status, refusal = await served.ask("GET", path, params=good | {name: value})
        assert (status, refusal["message"].partition(":")[0]) == (400, name)


async def test_without_a_database_each_says_what_to_turn_on():
    params = {"repo": ALICE, "identifier": ALICE, "collection": NOTE, "rkey": "a"}
    params |= {"at_uri": uri("a"), "subject": ALICE, "source": f"{NOTE}:a", "pathToOther": "b"}
    async with alone() as gateway:
        for route in (*records.routes, *links.routes):
            status, refusal = await gateway.ask("GET", route.path, params=params)
            assert (status, "--database" in refusal["message"]) == (501, True), route.path


async def test_a_database_that_is_not_made_yet_is_an_outage_that_ends(database):
    async with alone(database=database) as gateway:
        assert await get(gateway, "a") == (503, "ServiceUnavailable")
        write(database, [put(uri("a"), {"n": 1})])
        assert (await get(gateway, "a"))["value"] == {"n": 1}
