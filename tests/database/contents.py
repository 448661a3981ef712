"""What a database holds, and whether all that it derives from its records is right."""

import json
from collections import defaultdict
from itertools import permutations

from streams.database.links import links_of
from streams.database.location import DatabaseLocation
from streams.database.schema import MAX_PAIRED_LINKS, MAX_PAIRED_PATH

_EXACT = "coalesce(verbatim, CAST(record AS TEXT), 'null')"
_UNANNOUNCED = None, "active", True
_ENDS = (
    "JOIN standpipe_targets t ON t.id = p.target_id JOIN standpipe_targets o ON o.id = p.other_id"
)


class Contents:
    """One moment of a database: `records` by URI as (CID, value), and `accounts` by DID."""

    def __init__(self, database):
        with DatabaseLocation.parse(database).reader(60) as session, session.transaction():
            rows = session.rows
            found = rows(f"SELECT uri, cid, {_EXACT} FROM records")
            self.records = {uri: (cid, json.loads(text)) for uri, cid, text in found}
            found = rows("SELECT did, handle, status, active FROM accounts")
            self.accounts = {did: (handle, status, bool(on)) for did, handle, status, on in found}
            self._derived = {
                "links": rows("SELECT uri, path, target, active FROM links"),
                "link rows": rows("SELECT count(*) FROM standpipe_links"),
                "targets": rows(
                    "SELECT target, collection, path, total, dids, stored FROM standpipe_targets"
                ),
                "pairs": rows(
                    "SELECT t.target, t.collection, t.path, p.path, o.target, count(*), "
                    f"count(DISTINCT did) FROM standpipe_pairs p {_ENDS} GROUP BY 1, 2, 3, 4, 5"
                ),
                "pair counts": rows(
                    "SELECT t.target, t.collection, t.path, p.path, o.target, p.total, p.dids "
                    f"FROM standpipe_pair_counts p {_ENDS}"
                ),
                "pair count rows": rows("SELECT count(*) FROM standpipe_pair_counts"),
            }

    def faults(self):
        """By table, the rows that are wrong or missing, given the records and accounts."""
        links, targets, pairs = [], defaultdict(list), defaultdict(list)
        for uri, (_, value) in self.records.items():
            did, collection, _ = uri.removeprefix("at://").split("/")
            active, found = self.accounts[did][2], links_of(value)
            for path, target in found:
                links.append((uri, path, target, active))
                targets[target, collection, path].append(did if active else None)
            narrow = all(len(path) <= MAX_PAIRED_PATH for path, _ in found)
            if active and narrow and len(found) <= MAX_PAIRED_LINKS:
                for (path, target), other in permutations(found, 2):
                    if path != other[0]:
                        pairs[target, collection, path, *other].append(did)
        pair_counts = [(*key, len(dids), len(set(dids))) for key, dids in pairs.items()]
        right = {
            "links": links,
            "link rows": [(len(links),)],
            "targets": [
                (*key, len(dids) - dids.count(None), len(set(dids) - {None}), len(dids))
                for key, dids in targets.items()
            ],
            "pairs": pair_counts,
            "pair counts": pair_counts,
            "pair count rows": [(len(pairs),)],
        }
        wrong = {name: set(rows) ^ set(self._derived[name]) for name, rows in right.items()}
        return {name: rows for name, rows in wrong.items() if rows}

    def differences(self, fold):
        """A line for each way in which it is not what a `Fold` of the topic holds."""
        held = {
            f"at://{did}/{path}": v for did, of in fold.records.items() for path, v in of.items()
        }
        lines = [
            f"{uri}: {self.records.get(uri)}, not {held.get(uri)}"
            for uri in held.keys() | self.records.keys()
            if self.records.get(uri) != held.get(uri)
        ]
        for did in fold.identities.keys() | self.accounts.keys():
            told = fold.identities.get(did)
            right = (told["handle"], told["status"], told["is_active"]) if told else _UNANNOUNCED
            if self.accounts.get(did) != right:
                lines.append(f"{did}: {self.accounts.get(did)}, not {right}")
        return lines + [f"{name}: {list(rows)[:3]}" for name, rows in self.faults().items()]
