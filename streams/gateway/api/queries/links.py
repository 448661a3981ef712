"""Constellation's link queries.

Where its server and its lexicons differ, clients were written against the server: a page is 100
and at most 1,000, and the last one's cursor is null.
"""

# ruff: noqa: N815 (the lexicons name these fields)

import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field

from streams.atproto.syntax import is_did, is_nsid
from streams.database.queries import backlinks, many_to_many
from streams.database.queries.backlinks import LinksTo
from streams.database.queries.many_to_many import PairFilter
from streams.gateway.api.queries.parameters import SqlText, checked, database_of
from streams.gateway.context import Gateway
from streams.gateway.http.routing import Routes
from streams.scope import Did

routes = Routes("Links")

MAX_FILTER = 100
_XRPC = "/xrpc/blue.microcosm.links."
_NUMBER = "[0-9]{1,18}"
_CURSOR = "a cursor that an earlier page gave"


def _is_source(text: str) -> bool:
    collection, _, path = text.partition(":")
    return is_nsid(collection) and path != ""


def _is_pair_place(text: str) -> bool:
    parts = re.fullmatch(f"{_NUMBER}_{_NUMBER}_(.+)", text)
    return parts is not None and is_did(parts[1])


# A form sends the fields left blank too.
_Filled = BeforeValidator(lambda texts: list(dict.fromkeys(filter(None, map(str.strip, texts)))))
DidFilter = Annotated[list[Did], Field(max_length=MAX_FILTER), _Filled]
SubjectFilter = Annotated[list[SqlText], Field(max_length=MAX_FILTER), _Filled]


class LinkQuery(BaseModel):
    subject: SqlText = Field(description="What is linked to: an AT URI, a DID or another URI.")
    source: Annotated[
        SqlText, checked(_is_source, "COLLECTION:PATH, such as app.bsky.feed.like:subject.uri")
    ]

    @property
    def links(self) -> LinksTo:
        return LinksTo(self.subject, *self.source.split(":", 1))


class LinkPaging(LinkQuery):
    limit: int = Field(100, ge=1, le=1000)


class BacklinkPaging(LinkPaging):
    did: DidFilter = []
    reverse: bool = False
    cursor: Annotated[str, checked(re.compile(f"{_NUMBER}_{_NUMBER}").fullmatch, _CURSOR)] = ""


class BacklinkDidPaging(LinkPaging):
    cursor: Annotated[str, checked(is_did, _CURSOR)] = ""


class _PairQuery(LinkPaging):
    pathToOther: SqlText
    otherSubject: SubjectFilter = []


class PairPaging(_PairQuery):
    linkDid: DidFilter = []
    cursor: Annotated[str, checked(_is_pair_place, _CURSOR)] = ""


class PairCountPaging(_PairQuery):
    did: DidFilter = []
    cursor: Annotated[str, checked(re.compile(_NUMBER).fullmatch, _CURSOR)] = ""


class LinkRecord(BaseModel):
    did: str
    collection: str
    rkey: str


class BacklinkCount(BaseModel):
    total: int


class Backlinks(BacklinkCount):
    records: list[LinkRecord]
    cursor: str | None


class BacklinkDids(BacklinkCount):
    linking_dids: list[str]
    cursor: str | None


class ManyToManyItem(BaseModel):
    linkRecord: LinkRecord
    otherSubject: str


class ManyToMany(BaseModel):
    items: list[ManyToManyItem]
    cursor: str | None


class CountBySubject(BaseModel):
    subject: str
    total: int
    distinct: int


class ManyToManyCounts(BaseModel):
    counts_by_other_subject: list[CountBySubject]
    cursor: str | None


@routes("GET", _XRPC + "getBacklinksCount")
async def get_backlinks_count(gateway: Gateway, params: LinkQuery) -> BacklinkCount:
    """How many records link to a subject."""
    totals = await database_of(gateway).ask(backlinks.totals, params.links)
    return BacklinkCount(total=totals.links)


@routes("GET", _XRPC + "getBacklinks")
async def get_backlinks(gateway: Gateway, params: BacklinkPaging) -> Backlinks:
    """The records that link to a subject, the newest first unless `reverse`."""
    created, _, number = params.cursor.partition("_")
    links = params.links
    total, found = await database_of(gateway).ask(
        backlinks.backlinks,
        links,
        dids=params.did,
        after=(int(created), int(number)) if params.cursor else None,
        oldest_first=params.reverse,
        limit=params.limit + 1,
    )
    page = found[: params.limit]
    return Backlinks(
        total=total,
        records=[LinkRecord(did=e.did, collection=links.collection, rkey=e.rkey) for e in page],
        cursor="{}_{}".format(*page[-1].place) if len(found) > len(page) else None,
    )


@routes("GET", _XRPC + "getBacklinkDids")
async def get_backlink_dids(gateway: Gateway, params: BacklinkDidPaging) -> BacklinkDids:
    """The accounts that link to a subject, each once."""
    total, found = await database_of(gateway).ask(
        backlinks.linking_dids, params.links, after=params.cursor, limit=params.limit + 1
    )
    page = found[: params.limit]
    cursor = page[-1] if len(found) > len(page) else None
    return BacklinkDids(total=total, linking_dids=page, cursor=cursor)


@routes("GET", _XRPC + "getManyToMany")
async def get_many_to_many(gateway: Gateway, params: PairPaging) -> ManyToMany:
    """The records that link to a subject, with what each links to at another path."""
    wanted = PairFilter(params.links, params.pathToOther, params.linkDid, params.otherSubject)
    after = None
    if params.cursor:
        other, number, did = params.cursor.split("_", 2)
        after = int(other), did, int(number)
    found = await database_of(gateway).ask(
        many_to_many.pairs, wanted, after=after, limit=params.limit + 1
    )
    page = found[: params.limit]
    items = [
        ManyToManyItem(
            linkRecord=LinkRecord(did=each.did, collection=wanted.links.collection, rkey=each.rkey),
            otherSubject=each.other_subject,
        )
        for each in page
    ]
    cursor = "{0}_{2}_{1}".format(*page[-1].place) if len(found) > len(page) else None
    return ManyToMany(items=items, cursor=cursor)


@routes("GET", _XRPC + "getManyToManyCounts")
async def get_many_to_many_counts(gateway: Gateway, params: PairCountPaging) -> ManyToManyCounts:
    """The records that link to a subject, counted by what they link to at another path."""
    wanted = PairFilter(params.links, params.pathToOther, params.did, params.otherSubject)
    after = int(params.cursor) if params.cursor else None
    found = await database_of(gateway).ask(
        many_to_many.counts, wanted, after=after, limit=params.limit + 1
    )
    page = found[: params.limit]
    return ManyToManyCounts(
        counts_by_other_subject=[
            CountBySubject(subject=each.other_subject, total=each.links, distinct=each.dids)
            for each in page
        ],
        cursor=str(page[-1].other_id) if len(found) > len(page) else None,
    )
