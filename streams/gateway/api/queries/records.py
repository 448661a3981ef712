"""Records as a PDS gives them, and records and identities as Slingshot does."""

from typing import Annotated, Any

import orjson
from pydantic import BaseModel, Field

from streams.atproto.syntax import is_path
from streams.database.queries import records
from streams.database.queries.records import StoredRecord
from streams.gateway.api.queries.parameters import (
    AtIdentifier,
    Nsid,
    RecordKey,
    SqlText,
    checked,
    database_of,
    is_account,
)
from streams.gateway.context import Gateway
from streams.gateway.http.errors import HttpError
from streams.gateway.http.routing import Routes, SplicedModel

routes = Routes("Records")


def _is_record_uri(text: str) -> bool:
    name, _, path = text.removeprefix("at://").partition("/")
    return text.startswith("at://") and is_account(name) and is_path(path)


class RecordName(BaseModel):
    repo: AtIdentifier
    collection: Nsid
    rkey: RecordKey
    cid: str | None = None


class RecordUri(BaseModel):
    at_uri: Annotated[str, checked(_is_record_uri, "a record's AT URI")]
    cid: str | None = None


class RecordPaging(BaseModel):
    repo: AtIdentifier
    collection: Nsid
    limit: int = Field(50, ge=1, le=100)
    cursor: SqlText = ""
    reverse: bool = False


class Identifier(BaseModel):
    identifier: AtIdentifier


class RecordValue(SplicedModel):
    uri: str
    cid: str
    value: Any


class RecordValues(SplicedModel):
    records: list[RecordValue]
    cursor: str | None = None


class MiniDoc(BaseModel):
    did: str
    handle: str
    pds: str
    signing_key: str


@routes("GET", "/xrpc/com.atproto.repo.getRecord")
async def get_record(gateway: Gateway, params: RecordName) -> RecordValue:
    """One record."""
    parts = params.repo, params.collection, params.rkey
    found = await database_of(gateway).ask(records.record, *parts)
    if found is None or params.cid not in (None, found.cid):
        version = " with that CID" if params.cid else ""
        message = f"There is no record at://{'/'.join(parts)}{version} here."
        raise HttpError(400, message, name="RecordNotFound")
    return _value(found)


@routes("GET", "/xrpc/blue.microcosm.repo.getRecordByUri")
async def get_record_by_uri(gateway: Gateway, params: RecordUri) -> RecordValue:
    """One record, by its AT URI."""
    repo, collection, rkey = params.at_uri.split("/")[2:]
    name = RecordName(repo=repo, collection=collection, rkey=rkey, cid=params.cid)
    return await get_record(gateway, name)


@routes("GET", "/xrpc/com.atproto.repo.listRecords")
async def list_records(gateway: Gateway, params: RecordPaging) -> RecordValues:
    """A repo's records of one collection, the highest key first unless `reverse`."""
    page = await database_of(gateway).ask(
        records.records,
        params.repo,
        params.collection,
        after=params.cursor,
        ascending=params.reverse,
        limit=params.limit,
    )
    if page is None:
        raise _no_account(params.repo)
    cursor = page[-1].uri.rpartition("/")[2] if page else None
    return RecordValues(records=list(map(_value, page)), cursor=cursor)


@routes("GET", "/xrpc/blue.microcosm.identity.resolveMiniDoc")
async def resolve_mini_doc(gateway: Gateway, params: Identifier) -> MiniDoc:
    """A tracked account's DID, verified handle, PDS and signing key."""
    account = await database_of(gateway).ask(records.account, params.identifier)
    # The topic has no PDS and no key.
    repo = await gateway.workers.repo(account.did) if account else None
    if not (account and repo and repo.tracked and repo.active and repo.key and repo.pds):
        raise _no_account(params.identifier)
    return MiniDoc(did=repo.did, handle=account.handle, pds=repo.pds, signing_key=repo.key)


def _value(record: StoredRecord) -> RecordValue:
    return RecordValue(uri=record.uri, cid=record.cid, value=orjson.Fragment(record.json))


def _no_account(name: str) -> HttpError:
    return HttpError(400, f"There is no active account {name} here.")
