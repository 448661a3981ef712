"""The link queries, on both engines, against a plain count of the same records."""

from collections import Counter
from itertools import product
from random import Random

from streams.simulator.data.identifiers import tid
from tests.database.events import delete, identity, put, write

ITEM, LIKE = "com.example.item", "com.example.like"
DIDS = [f"did:plc:{letter * 24}" for letter in "abcd"] + ["did:web:under_score.example"]
LISTS = [f"at://{DIDS[0]}/com.example.list/{number}" for number in range(2)]
TAGS = [f"https://example.com/{number}" for number in range(12)]


async def ask(gateway, method, status=200, **params):
    answer = await gateway.ask("GET", f"/xrpc/blue.microcosm.links.{method}", params=params)
    assert answer[0] == status, answer
    return answer[1]


async def every(gateway, method, field, **params):
    """The items of all pages, and the totals that they gave."""
    items, totals = [], set()
    while True:
        page = await ask(gateway, method, limit=7, **params)
        items += page[field]
        totals.add(page.get("total"))
        if page["cursor"] is None:
            assert page[field] or "cursor" not in params
            return items, totals
        assert len(page[field]) == 7
        params["cursor"] = page["cursor"]


class Items:
    """Records that link to a list and to some tags; a few to so many that they are `wide`."""

    def __init__(self):
        self.random = Random(15)
        self.records, self.inactive = {}, set()

    def change(self, count):
        pick = self.random.choice
        for _ in range(count):
            key = pick(DIDS), tid(1_700_000_000_000_000 + self.random.randrange(10**9))
            if self.records and self.random.random() < 0.3:
                key = pick(list(self.records))
            uri = f"at://{key[0]}/{ITEM}/{key[1]}"
            if key in self.records and self.random.random() < 0.5:
                del self.records[key]
                yield delete(uri)
            else:
                tags = self.random.sample(TAGS, pick([0, 1, 1, 2, 3, 10]))
                self.records[key] = {"list": [pick(LISTS)], "tags[]": tags}
                yield put(uri, {"list": self.records[key]["list"][0], "tags": tags})

    def status(self, did, status):
        (self.inactive.discard if status == "active" else self.inactive.add)(did)
        return identity(did, status=status)

    def linking(self, subject, path, dids=()):
        """Oldest first."""
        return [
            (did, rkey)
            for did, rkey in sorted(self.records, key=lambda key: key[1])
            if subject in self.records[did, rkey][path]
            and did not in self.inactive
            and (did in dids or not dids)
        ]


def named(record):
    assert record["collection"] == ITEM
    return record["did"], record["rkey"]


async def check_backlinks(gateway, items, subject, path):
    asked = {"subject": subject, "source": f"{ITEM}:{path}"}
    expected = items.linking(subject, path)
    assert len(expected) > 7
    assert await ask(gateway, "getBacklinksCount", **asked) == {"total": len(expected)}
    dids = sorted({did for did, _ in expected})
    assert await every(gateway, "getBacklinkDids", "linking_dids", **asked) == (dids, {len(dids)})
    first = await ask(gateway, "getBacklinkDids", limit=2, **asked)
    rest = await ask(gateway, "getBacklinkDids", cursor=first["cursor"], **asked)
    assert first["linking_dids"] + rest["linking_dids"] == dids
    for only, reverse in product(([], DIDS[:1], DIDS[1:]), ("true", "false")):
        expected = items.linking(subject, path, only)[:: 1 if reverse == "true" else -1]
        found, totals = await every(
            gateway, "getBacklinks", "records", did=only, reverse=reverse, **asked
        )
        assert (list(map(named, found)), totals) == (expected, {len(expected)})


async def check_pairs(gateway, items, subject, path):
    cases = product(("list", "tags[]"), ([], DIDS[1:]), ([], [*TAGS[2:], LISTS[1], "did:web:no"]))
    for other_path, only, others in cases:
        asked = {"subject": subject, "source": f"{ITEM}:{path}", "pathToOther": other_path}
        asked["otherSubject"] = others
        expected = sorted(
            (other, key)
            for key in items.linking(subject, path, only)
            for other in items.records[key][other_path]
            if other in others or not others
        )
        found, _ = await every(gateway, "getManyToMany", "items", linkDid=only, **asked)
        assert sorted((e["otherSubject"], named(e["linkRecord"])) for e in found) == expected
        field = "counts_by_other_subject"
        found, _ = await every(gateway, "getManyToManyCounts", field, did=only, **asked)
        distinct = Counter(other for other, _ in {(other, key[0]) for other, key in expected})
        assert sorted(found, key=lambda each: each["subject"]) == [
            {"subject": other, "total": total, "distinct": distinct[other]}
            for other, total in Counter(other for other, _ in expected).items()
        ]


async def test_every_page_of_every_query_agrees_with_the_records(served, database):
    items = Items()
    write(database, [*items.change(100), items.status(DIDS[1], "takendown")])
    for turn in range(2):
        write(database, list(items.change(40)))
        for subject, path in ((LISTS[0], "list"), (TAGS[0], "tags[]")):
            await check_backlinks(served, items, subject, path)
            await check_pairs(served, items, subject, path)
        write(database, [items.status(DIDS[1], "active"), items.status(DIDS[4 - turn], "deleted")])


async def test_subjects_are_text_and_web_addresses_are_normalized(served, database):
    odd = "https://example.com/it's?%s=?;--" + "x" * 5000
    likes = [put(f"at://{DIDS[0]}/{LIKE}/{n}", {"s": s}) for n, s in enumerate((TAGS[0], odd))]
    write(database, likes)
    for subject, total in {"HTTPS://Example.com/a/../0": 1, odd: 1, odd[:-1]: 0, "%": 0}.items():
        asked = {"subject": subject, "source": f"{LIKE}:s"}
        assert await ask(served, "getBacklinksCount", **asked) == {"total": total}
    nothing = await ask(served, "getBacklinks", subject=TAGS[0], source=f"{LIKE}:t", did="")
    assert nothing == {"total": 0, "records": [], "cursor": None}


async def test_bad_parameters_are_named(served):
    good = {"subject": DIDS[0], "source": f"{ITEM}:list", "pathToOther": "tags[]"}
    cases = [
        ("getBacklinksCount", "source", ITEM),
        ("getBacklinksCount", "source", f"{ITEM}:a\0"),
        ("getBacklinksCount", "subject", "a:\0"),
        ("getBacklinksCount", "subject", ""),
        ("getBacklinks", "limit", 1001),
        ("getBacklinks", "cursor", "9" * 30 + "_1"),
        ("getBacklinks", "did", [f"did:web:{number}" for number in range(101)]),
        ("getBacklinkDids", "cursor", "1_1"),
        ("getManyToMany", "cursor", "1_1_"),
        ("getManyToMany", "linkDid", "bob"),
        ("getManyToManyCounts", "cursor", "-1"),
        ("getManyToManyCounts", "otherSubject", "a:\0"),
    ]
    for method, name, value in cases:
        refusal = await ask(served, method, 400, **good | {name: value})
        assert (refusal["error"], refusal["message"][: len(name)]) == ("InvalidRequest", name)
    path = "/xrpc/blue.microcosm.links.getBacklinks?source=a.b.c:d&subject=%ED%A0%80%FF"
    assert (await served.ask("GET", path))[0] in (200, 400)
