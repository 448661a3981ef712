"""The `repos` role alone, with a simulated network and a test's hand on every answer."""

from dataclasses import dataclass, field

import orjson

from streams import messages as m
from streams.atproto.data.cid import cid_text
from streams.atproto.data.records import record_json
from streams.atproto.did_documents import parse_document
from streams.atproto.errors import Invalid
from streams.atproto.frames import peek
from streams.atproto.repo.exports import open_export
from streams.atproto.signatures import public_key
from streams.repos.role import build
from streams.runtime.testing import Cluster
from streams.scope import Config, Scope
from streams.settings import Settings
from streams.simulator.fold import Fold
from streams.simulator.network import Network

POST = "app.bsky.feed.post"
LIKE = "app.bsky.feed.like"
NOTE = "com.example.note"


@dataclass
class Asked:
    """Requests that have not been answered or withdrawn, and a log of all."""

    lookups: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    log: list = field(default_factory=list)


class Stage:
    def __init__(self, mode="full", *, strict=True, partitions=1, signals=(), **settings):
        self.settings = Settings(**settings)
        self.cluster = Cluster(
            build(self.settings), partitions={"repos": partitions}, strict=strict
        )
        self.net = Network(1, clock=lambda: self.cluster.now)
        self.config = Config()
        self.fold = Fold()
        self.events = []
        self.asked = Asked()
        self.page_records = 1000
        self._stream = self.net.subscribe(self.net.relay)
        self.configure(mode=mode, signals=signals)

    def configure(self, ways=None, **changes):
        """`ways` are the fields of the configuration beside its scope."""
        version = self.config.version + 1
        scope = Scope(**{**self.config.scope.model_dump(), **changes, "version": version})
        kept = self.config.model_dump() | {"sources": (self.net.relay.url,)} | (ways or {})
        self.config = Config(**kept | {"version": version, "scope": scope})
        self.send("repos-commands", m.Configure(config=self.config))

    def send(self, topic, message):
        self.cluster.feed(topic, getattr(message, "did", None), message.encode())
        self.wait(0)

    def wait(self, seconds):
        """Let time pass, answering nothing."""
        self.cluster.advance(seconds + 0.002)
        for event in self.cluster.take("events"):
            self.fold.add(event.key, event.value)
            if event.value:
                self.events.append(orjson.loads(event.value))
        for request in self.cluster.decoded("lookups", m.Lookup, m.Forget):
            self._note(self.asked.lookups, request, isinstance(request, m.Lookup))
        for request in self.cluster.decoded("jobs", m.Job, m.Cancel, m.Hurry, m.PendingCount):
            if isinstance(request, m.Job | m.Cancel):
                self._note(self.asked.jobs, request, isinstance(request, m.Job))
            else:
                self.asked.log.append(request)

    def _note(self, waiting, request, opens):
        self.asked.log.append(request)
        if opens:
            waiting[request.did] = request
        else:
            waiting.pop(request.did, None)

    def frames(self):
        """The relay's new frames, which are then the test's to deliver or lose."""
        return self._stream.read()

    def deliver(self, frames=None, *, pds=None):
        source = [(m.FRAME_SOURCE, (pds or self.net.relay).url.encode())]
        headers = [m.FRAME_FORMAT, *source, *([m.FRAME_FROM_PDS] if pds else [])]
        for frame in self.frames() if frames is None else frames:
            self.cluster.feed("frames", peek(frame).did, frame, headers)
        self.wait(0)

    def hint(self, did, *paths, kind="commit", rev=None, **more):
        rev = self.net.truth(did).rev if rev is None else rev
        hint = m.Hint(did=did, kind=kind, rev=rev, paths=paths, **more)
        self.cluster.feed("frames", did, hint, [m.FRAME_FORMAT, m.FRAME_HINT])
        self.wait(0)

    def list(self, did, host=None, **changes):
        truth = self.net.truth(did)
        lister = host or self.net.host(truth.pds)
        entry = {"rev": truth.rev, "head": truth.commit, "active": truth.active} | changes
        self.send(
            "discovered",
            m.Discovered(
                did=did,
                lister=lister.url,
                from_pds=lister.kind == "pds",
                at=self.cluster.now,
                **entry,
            ),
        )

    def resolve(self, did):
        self.resolve_in_one_step(did)
        self.wait(0)

    def resolve_in_one_step(self, did):
        """Answer a look-up, and leave whatever work that begins undone."""
        lookup = self.asked.lookups.pop(did)
        truth = self.net.truth(did)
        found = {"resolution": m.Resolution.TOMBSTONED}
        if not truth.tombstoned:
            document = parse_document(did, orjson.dumps(self.net.document(did)))
            found = {"resolution": m.Resolution.FOUND, "key": document.key, "pds": document.pds}
        self.cluster.feed("identities", did, m.Identity(did=did, lookup=lookup.id, **found))
        if lookup.watch:
            self.cluster.feed("identities", did, m.Handle(did=did, handle=truth.handle))
        self.cluster.step("repos")

    def fail_lookup(self, did):
        lookup = self.asked.lookups.pop(did)
        failed = m.Identity(did=did, lookup=lookup.id, resolution="failed", detail="no such DID")
        self.send("identities", failed)

    def fail_job(self, did, cause, **more):
        job = self.asked.jobs.pop(did)
        self.send(
            "retries", m.JobFailed(did=did, job=job.id, cause=cause, detail="no luck", **more)
        )

    def answers(self, did):
        """Take a DID's job, and return the topics and messages that answer it as of now."""
        job = self.asked.jobs.pop(did)
        truth = self.net.truth(did)
        if job.host == self.net.relay.url:
            return [("heads", m.Head(did=did, job=job.id, status=truth.status, rev=truth.rev))]
        status = truth.pds_status if job.host == truth.pds else "deactivated"
        if status != "active":
            return [("heads", m.Head(did=did, job=job.id, status=status))]
        if job.kind == "head":
            head = m.Head(did=did, job=job.id, status=status, rev=truth.rev, commit=truth.commit)
            return [("heads", head)]
        if job.kind == "describe":
            found = m.Described(did=did, job=job.id, collections=sorted(truth.collections))
            return [("signals", found)]
        try:
            return [("snapshots", page) for page in self._pages(job)]
        except Invalid as error:
            failed = m.JobFailed(did=did, job=job.id, cause="signature", detail=str(error))
            return [("retries", failed)]

    def _pages(self, job):
        export = open_export(self.net.export(job.did), job.did, public_key(job.key))
        everything = list(export.records())
        rows = [row for row in everything if job.filter.wants(row[0].partition("/")[0])]
        if job.kind == "range":
            rows = [row for row in everything if row[0] in job.paths]
        partial = self.config.backfill == "ranges"
        named = rows if partial else everything
        size, commit, pages = self.page_records, export.commit, []
        for number, start in enumerate(range(0, len(rows) or 1, size)):
            part = rows[start : start + size]
            pages.append(
                m.Page(
                    did=job.did,
                    job=job.id,
                    commit=cid_text(commit.cid),
                    rev=commit.rev,
                    root=cid_text(commit.root),
                    number=number,
                    after=rows[start - 1][0] if start else "",
                    upto=part[-1][0] if start + size < len(rows) else None,
                    paths=[row[0] for row in part],
                    cids=[row[1] for row in part],
                    records=[record_json(row[2]) for row in part],
                    collections=sorted({row[0].partition("/")[0] for row in named}),
                    partial=partial,
                )
            )
        if job.kind == "range":
            pages[-1].upto, pages[-1].last = job.paths[-1], True
        return pages

    def answer(self, did):
        for topic, message in self.answers(did):
            self.send(topic, message)

    def run(self, seconds=10):
        """Deliver all frames and answer every request truthfully, for a while."""
        self.deliver()
        for _ in range(seconds):
            while self.asked.lookups or self.asked.jobs:
                if self.asked.lookups:
                    self.resolve(next(iter(self.asked.lookups)))
                else:
                    self.answer(next(iter(self.asked.jobs)))
            self.wait(1)

    def synced(self, records=3, **account):
        """A repo that is tracked and up to date, with the logs cleared."""
        did = self.net.create_account(records=records, **account)
        self.frames()
        if self.config.scope.everyone:
            self.list(did)
        else:
            self.send("repos-commands", m.Track(did=did))
        self.run(1)
        assert self.view(did).state == "active"
        self.events.clear()
        self.asked.log.clear()
        return did

    def view(self, did):
        return self.cluster.query("repos", "repo", {"did": did}, key=did)

    def distinct_jobs(self, kind=None):
        """Without those that were sent again because the test let their deadline pass."""
        return list({(job.did, job.id): job for job in self.jobs(kind)}.values())

    def problems(self):
        found = self.cluster.query("repos", "problems", {"now": self.cluster.now}).items
        return {problem.kind: problem.count for problem in found}

    def jobs(self, kind=None):
        asked = [each for each in self.asked.log if isinstance(each, m.Job)]
        return [job for job in asked if kind in (None, job.kind)]

    def lookups(self):
        return [each for each in self.asked.log if isinstance(each, m.Lookup)]

    def changes(self):
        bodies = [event["record"] for event in self.events if event["type"] == "record"]
        return [(body["action"], "{collection}/{rkey}".format_map(body)) for body in bodies]

    def statuses(self):
        return [event["identity"]["status"] for event in self.events if "identity" in event]

    def refusals(self):
        return [letter.reason for letter in self.cluster.decoded("dead-letters", m.DeadLetter)]

    def holders(self, *collections, **paging):
        return self.cluster.query("repos", "collection", {"collections": collections, **paging})

    def assert_true_copy(self, dids=None, collections=None):
        assert self.fold.differences(self.net, dids, collections) == []
        assert self.fold.violations == []
        totals = self.cluster.query("repos", "totals")
        assert totals.queues == {"resync": 0, "retry": 0, "held": 0}
        assert totals.records == sum(map(len, self.fold.records.values()))
