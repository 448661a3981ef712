"""Bringing the views and the records' `invalid` marks in line with a change of lexicons.

The lexicons in force are kept in the database, so that all its writers judge by the same ones.
"""

import json
import logging
import time

import orjson

from streams.database import positions, schema
from streams.database.engines.session import SqlSession
from streams.database.errors import DatabaseRefused
from streams.database.lexicons.catalog import Lexicons
from streams.database.lexicons.views import TIMESTAMP_FUNCTION, TypedView

log = logging.getLogger(__name__)

LEXICONS = "lexicons"  # in `standpipe_meta`
REVALIDATE = "revalidate"  # there while records are checked again: collections, and the last id
_SINCE = "lexicons_since"
_IDS_A_STEP = 5000
_RECORDS_A_READ = 50  # each may have 2 MiB


def install(session: SqlSession, lexicons: Lexicons, since: float) -> None:
    """Put these lexicons in force, unless a writer that began after `since` has put its own."""
    with session.transaction():
        schema.lock(session)
        meta, present = schema.meta(session), session.relations()
        if since < float(meta.get(_SINCE, 0)) <= time.time():
            return
        schema.set_meta(session, _SINCE, repr(since))
        if meta.get(LEXICONS, "") == str(lexicons) and present >= lexicons.views.keys():
            return
        positions.lock_all(session)
        old = Lexicons.restore(meta.get(LEXICONS, ""))
        changed = lexicons.changed_from(old)
        for name in old.views.keys() - lexicons.views.keys():
            session.rows(f'DROP VIEW IF EXISTS "{name}"')
        if lexicons.views and session.dialect == "postgres":
            session.rows(TIMESTAMP_FUNCTION)
        for name, view in lexicons.views.items():
            if name in present and name not in old.views:
                raise DatabaseRefused(
                    f"The database {session.name} has a table or view `{name}`, the name that "
                    f"the view of {view.collection} needs: rename it."
                )
            if name not in present or view.collection in changed:
                _make_view(session, view, old.views[name] if name in present else None)
        schema.set_meta(session, LEXICONS, str(lexicons))
        changed.update(json.loads(meta.get(REVALIDATE, "[[], 0]"))[0])
        if changed and session.rows("SELECT 1 FROM records LIMIT 1"):
            log.info("Checking the records of %s again", ", ".join(sorted(changed)))
            schema.set_meta(session, REVALIDATE, json.dumps([sorted(changed), 0]))


def revalidate_some(session: SqlSession, lexicons: Lexicons, progress: str) -> None:
    """One step, in a transaction that keeps other writers out."""
    collections, after = json.loads(progress)
    page = session.rows(
        f"SELECT id, collection FROM records WHERE id > ? ORDER BY id LIMIT {_IDS_A_STEP}", (after,)
    )
    ids = [(number,) for number, collection in page if collection in collections]
    marks = []
    for start in range(0, len(ids), _RECORDS_A_READ):
        for number, collection, rkey, text, before in session.lookup(
            "r.id, collection, rkey, coalesce(verbatim, CAST(record AS TEXT), 'null'), invalid",
            "batch CROSS JOIN records r WHERE r.id = batch.id",
            {"id": "bigint"},
            ids[start : start + _RECORDS_A_READ],
        ):
            if (reason := lexicons.why_invalid(collection, rkey, orjson.loads(text))) != before:
                marks.append((number, reason))
    session.bulk(
        "UPDATE records SET invalid = batch.invalid FROM batch WHERE records.id = batch.id",
        {"id": "bigint", "invalid": "text"},
        marks,
    )
    more = len(page) == _IDS_A_STEP
    schema.set_meta(session, REVALIDATE, json.dumps([collections, page[-1][0]]) if more else None)


def _make_view(session: SqlSession, view: TypedView, old: TypedView | None) -> None:
    """PostgreSQL keeps a view's grants, and the views built on it, if columns are only added."""
    if old and session.dialect == "postgres" and old.columns.items() <= view.columns.items():
        found = session.rows(
            "SELECT attname FROM pg_attribute WHERE attrelid = ?::regclass AND attnum > 0 "
            "ORDER BY attnum",
            (f'"{view.name}"',),
        )
        query = view.select("postgres", [name for (name,) in found])
        session.rows(f'CREATE OR REPLACE VIEW "{view.name}" AS {query}')
        return
    if old:
        session.rows(f'DROP VIEW "{view.name}"')
    session.rows(f'CREATE VIEW "{view.name}" AS {view.select(session.dialect)}')
