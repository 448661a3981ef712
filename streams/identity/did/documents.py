"""What an answer to a request for a DID document means."""

from msgspec.structs import replace

from streams.atproto.did_documents import parse_document
from streams.atproto.errors import Invalid
from streams.identity.tables import CachedDid
from streams.messages import Resolution
from streams.net.handles import is_outage
from streams.net.outcomes import Failure, Outcome, Reply, Trouble
from streams.net.urls import is_plc

# The statuses by which a directory speaks of the DID, and not of itself.
NO_DOCUMENT = (400, 404, 410)
TOMBSTONED = CachedDid(resolution=Resolution.TOMBSTONED, error="the DID is tombstoned")


def read_answer(did: str, outcome: Outcome, now: float) -> CachedDid:
    """What is known of `did` by this outcome alone."""
    if isinstance(outcome, Failure):
        passing = is_outage(outcome) or (is_plc(did) and outcome.kind is not Trouble.TOO_LARGE)
        return CachedDid(
            error=f"its document could not be fetched: {outcome.detail}", outage=passing
        )
    if outcome.ok:
        return _read_document(did, outcome, now)
    # The directory's specification says 410, and its server says 404 with these words.
    if is_plc(did) and (
        outcome.status == 410
        or (outcome.status == 404 and outcome.message.startswith("DID not available"))
    ):
        return replace(TOMBSTONED)
    passing = outcome.status not in NO_DOCUMENT if is_plc(did) else is_outage(outcome)
    return CachedDid(error=f"its document is not served: {outcome.detail}", outage=passing)


def _read_document(did: str, reply: Reply, now: float) -> CachedDid:
    # A did:web document is often a file saved by hand.
    body = reply.body.removeprefix(b"\xef\xbb\xbf")
    try:
        document = parse_document(did, body)
    except Invalid as error:
        # The directory writes its documents itself: what is not JSON came from something else.
        return CachedDid(error=str(error), outage=is_plc(did) and reply.json() is None)
    cached = CachedDid(
        key=document.key or "",
        pds=document.pds or "",
        handle=document.handle or "",
        document=body.decode(),
        fetched_at=now,
    )
    if cached.key and cached.pds:
        cached.resolution = Resolution.FOUND
    else:
        cached.error = f"its document names no usable {'PDS' if cached.key else 'signing key'}"
    return cached
