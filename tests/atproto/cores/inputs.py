"""Random records, exports and frames, damaged before they are hashed and signed."""

import re

import cbor2

from tests.atproto.building import (
    NOTES,
    Tree,
    car,
    commit_body,
    encode,
    frame,
    link,
    op,
    sign,
    store,
    varint,
)

RAW = b"\x01\x55\x12\x20" + bytes(range(32))
NODE = b"\x01\x71\x12\x20" + bytes(range(200, 232))
BLOB = {"$type": "blob", "ref": link(RAW), "mimeType": "image/png", "size": 300}
COLLECTIONS = [NOTES, f"{NOTES}s", f"{NOTES}.b", "a.0-0.C9", "a." + "b" * 63 + ".c"]

KEYS = ["a", "b", "aa", "", "é", 'q"\\\n', "$other", "text", "link", "k" * 30]
VALUES = [
    *(None, True, False, 0, 23, 24, 255, 256, 2**16, 2**32, 2**53 - 1, -1, -25, 1 - 2**53),
    *("", "blob", "$link", "é€😀\u2028\x7f", "".join(map(chr, range(40))), "a\\b", "x" * 300),
    *(b"", b"\xfb", b"\xff\xfe", b"abc", RAW, link(RAW), link(NODE), BLOB, [], {}),
]
ODD_KEYS = ["$link", "$bytes", "__proto__", "$type", b"a", 1, None]
ODD_VALUES = [
    *(2**53, -(2**53), 2**64 - 1, -(2**64), 2**64, 0.0, 1.5, 1e300, float("nan"), float("inf")),
    *(cbor2.undefined, cbor2.CBORSimpleValue(32), cbor2.CBORTag(1, 1), cbor2.CBORTag(42, "a")),
    *(cbor2.CBORTag(43, b"\0" + RAW), cbor2.CBORTag(42, b"\1" + RAW), cbor2.CBORTag(42, RAW)),
    *(link(RAW[:-1]), link(RAW + b"x"), link(b"\x01\x70" + RAW[2:]), link(b"\x02" + RAW[1:])),
    *(link(b"\x01\x55\0\0"), link(RAW[:3] + b"\x21" + RAW[4:]), {"$type": ""}, {"$type": "blob"}),
    *(
        BLOB | {"size": -1},
        BLOB | {"mimeType": "png"},
        BLOB | {"ref": link(NODE)},
        BLOB | {"z" * 9: 1},
    ),
]
ODD_PATHS = [
    *("a", "/a", "a.b/c", "a.b.c/", "a.b.c/.", "a.b.c/..", "a.b.c/...", "a.b.c/é", "a.b.c/a/b"),
    *("1.b.c/a", "a.b.1/a", "a-.b.c/a", "a.-b.c/a", "a.b.c-d/a", "a..c/a", "a.b_.c/a", "a.b.c/%"),
    *(f"{NOTES}/1 ", f"{NOTES}/~:_-", f"{NOTES}/{'k' * 512}", f"{NOTES}/{'k' * 513}"),
    *(f"a.{'b' * 64}.c/a", f"a.b.{'c' * 64}/a", f"{'a.' * 158}b/a", f"{'a.' * 158}bc/a"),
    *("k" * 1024, "k" * 1025),
]
ODD_FIELDS = [
    *("did:a:b", "did:a:", "did::b", "did:A:b", "did:a:b:", "did:a:b%", "did:a:%b", "did:a:~"),
    *("did:a:" + "b" * 2042, "did:a:" + "b" * 2043, "j" * 13, "k" * 13, "2" * 12, "2" * 12 + "1"),
    *("create", "update", "delete", "é" * 60, "t" * 100, "t" * 101),
]


def flip(rng, data):
    """One small change, with a liking for the bytes that mean most in CBOR."""
    at = rng.randrange(len(data) + 1)
    head, old, tail = data[:at], data[at : at + 1], data[at + 1 :]
    number = old[0] if old else 0
    new = rng.choice(
        [
            b"",
            old * 2,
            bytes([number ^ 1 << rng.randrange(8)]),
            bytes([(number + rng.choice([1, -1])) % 256]),
            bytes([number & 0xE0 | 24, number & 31]),  # the same head, spelt longer
            bytes([rng.choice(b"\x00\x40\x60\x80\x9f\xa0\xc0\xed\xf4\xf6\xf7\xff")]),
            old + rng.randbytes(1),
        ]
    )
    return rng.choice([head + new + tail] * 18 + [head, data + b"\0"])


def value(rng, odd, depth=0):
    """A value of the data model, each of whose parts is something else with the chance `odd`."""
    if rng.random() < odd:
        return rng.choice(ODD_VALUES)
    match rng.randrange(6) if depth < 3 else None:
        case 0:
            return [value(rng, odd, depth + 1) for _ in range(rng.randrange(4))]
        case 1:
            return mapping(rng, odd, depth + 1)
    return rng.choice(VALUES)


def mapping(rng, odd, depth=0):
    keys = [rng.choice(ODD_KEYS if rng.random() < odd else KEYS) for _ in range(rng.randrange(5))]
    typed = {"$type": NOTES} if rng.random() < 0.3 else {}
    return typed | {key: value(rng, odd, depth) for key in keys}


def sound_record(rng):
    return encode(mapping(rng, 0))


def any_record(rng):
    match rng.randrange(6):
        case 0:
            return encode(mapping(rng, 0.15))
        case 1:
            return cbor2.dumps(mapping(rng, 0.02))  # with its keys as they come
        case 2:
            levels = rng.choices([b"\x81", b"\xa1\x61a"], k=rng.randrange(28, 34))
            return b"\xa1\x61a" + b"".join(levels) + encode(rng.choice(VALUES))
        case 3:
            pairs = [encode(rng.choice(KEYS[:3])) + encode(value(rng, 0)) for _ in range(2)]
            return b"\xa2" + b"".join(pairs)  # perhaps the same key twice
    return flip(rng, sound_record(rng))


def random_path(rng, odd):
    if rng.random() < odd:
        return rng.choice(ODD_PATHS)
    return f"{rng.choice(COLLECTIONS)}/{rng.randrange(300)}"


def random_values(rng, blocks, odd):
    """The keys of a repo, and the CIDs of a few records that are added to `blocks`."""
    records = [(any_record if rng.random() < odd else sound_record)(rng) for _ in range(3)]
    cids = [store(blocks, record) for record in records]
    number = rng.choice([0, 1, 3, 10, 30, 80])
    return {random_path(rng, odd / (number + 1)): rng.choice(cids) for _ in range(number)}


def damage_node(rng, block, others):
    node = cbor2.loads(block)
    entries = node["e"]
    place = rng.choice([node, *entries])
    child = "l" if place is node else "t"
    match rng.randrange(9):
        case 0:
            place[child] = link(rng.choice([None, RAW, *others]))
        case 1:
            place[rng.choice([*place, "x"])] = rng.choice(VALUES + ODD_VALUES)
        case 2 if entries:
            del entries[rng.randrange(len(entries)) :]
        case 3 if entries:
            entries.insert(rng.randrange(len(entries)), rng.choice(entries))
        case 4 if place is not node:
            place["k"] = flip(rng, place["k"])
        case 5 if len(entries) > 1 and entries[1]["p"]:  # the same key, less abbreviated
            shared = entries[1]["p"] = entries[1]["p"] - 1
            entries[1]["k"] = entries[0]["k"][shared : shared + 1] + entries[1]["k"]
        case 6:
            node = {"e": [], "l": link(rng.choice([None, *others]))}
        case 7:
            at = rng.choice([field.end() for field in re.finditer(rb"\x61[ekp]", block)])
            major, number = block[at] & 0xE0, block[at] & 31
            longer = [major | 24, number] if number < 24 else [major | 25, 0]
            return block[:at] + bytes(longer) + block[at + 1 :]
        case _:
            return flip(rng, block)
    return encode(node)


def replace_node(root, nodes, old, new):
    """Link `new` in the place of `old`, add its new ancestors to `nodes`, and return the root."""
    originals = dict(nodes)
    while parent := next((cid for cid, block in originals.items() if old in block), None):
        old, new = parent, store(nodes, originals[parent].replace(old, new))
    return new if old == root else root


def damage_tree(rng, root, nodes):
    parents = [cid for cid, block in nodes.items() if any(other in block for other in nodes)]
    old = rng.choice([*nodes, *parents * 5])  # most nodes are leaves, with fewer rules
    damaged = {}
    new = store(damaged, damage_node(rng, nodes[old], [*nodes]))
    root = replace_node(root, nodes, old, new)
    nodes |= damaged
    return root


def damage_car(rng, root, blocks):
    pairs = [*blocks.items()]
    cid, block = pairs.pop(rng.randrange(len(pairs)))
    section = cid + block
    length = varint(len(section))
    padded = length[:-1] + bytes([length[-1] | 128]) + b"\x80" * rng.randrange(4) + b"\0"
    tails = [b"", padded + section, length + RAW[:4] + section[4:], length + flip(rng, section)]
    return rng.choice([*(car(root, pairs) + tail for tail in tails), flip(rng, car(root, blocks))])


def random_export(rng, *, sound):
    blocks = {}
    tree = Tree(random_values(rng, blocks, 0 if sound else 0.3))
    harm = None if sound else rng.choice(["tree", "tree", "car", None])
    root = damage_tree(rng, tree.root, tree.nodes) if harm == "tree" else tree.root
    blocks |= tree.nodes
    commit = sign(blocks, root)
    return damage_car(rng, commit, blocks) if harm == "car" else car(commit, blocks)


def random_ops(rng, values, blocks, odd):
    """Change `values` a few times, perhaps twice at one path."""
    ops = []
    for _ in range(rng.choice([0, 1, 1, 1, 2, 5, 20])):
        path = rng.choice([*values]) if values and rng.random() < 0.6 else random_path(rng, odd)
        prev = values.pop(path, None)
        if prev and rng.random() < 0.7:
            ops.append(op("delete", path, None, prev))
        else:
            values[path] = store(blocks, {"n": rng.randrange(3)})
            ops.append(op("update" if prev else "create", path, values[path], prev))
    return ops


def damage_fields(rng, body, cids):
    ops = body["ops"]
    place = rng.choice([body, rng.choice(ops or [body])])
    name = rng.choice([*place, "prev", "blobs", "rebase", "other"])
    match rng.randrange(6):
        case 0:
            place.pop(name, None)
        case 1 if ops:
            rng.choice(ops)[rng.choice(["cid", "prev"])] = link(rng.choice([None, *cids]))
        case 2 if ops:
            ops[:] = rng.choices(ops, k=len(ops) + rng.randrange(-1, 2))
        case 3:
            place[name] = rng.choice(VALUES + ODD_VALUES)
        case _:
            texts = [name for name, held in place.items() if isinstance(held, str)]
            place[rng.choice(texts)] = rng.choice(ODD_FIELDS)


def random_commit(rng, *, sound):
    harm = (
        None
        if sound
        else rng.choice(["tree", "proof", "car", "fields", "fields", "bytes", "paths"])
    )
    blocks = {}
    old = Tree(random_values(rng, blocks, 0))
    values = dict(old.values)
    ops = random_ops(rng, values, blocks, 0.4 if harm == "paths" else 0)
    new = Tree(values)
    nodes = new.proof(old, [each["path"] for each in ops]) if rng.random() < 0.7 else new.nodes
    root = damage_tree(rng, new.root, nodes) if harm == "tree" and nodes else new.root
    if harm == "proof":
        nodes = {cid: block for cid, block in new.nodes.items() if rng.random() < 0.85}
    blocks |= nodes
    # With no old root nothing is inverted, so only the tree's own rules can find its damage.
    body = commit_body(root, blocks, ops, old.root if rng.random() < 0.6 else None)
    if harm == "car":
        body["blocks"] = damage_car(rng, sign(blocks, root), blocks)
    if harm == "fields":
        damage_fields(rng, body, [*blocks])
    if harm == "bytes" and rng.random() < 0.8:
        body["blocks"] = b""  # or nearly every change would fall among them
    raw = frame("#commit", body)
    return flip(rng, raw) if harm == "bytes" else raw
