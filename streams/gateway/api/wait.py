"""Read your own write: wait until a repo's rev is in the topic and the database."""

import asyncio
import time
from typing import Annotated

from pydantic import BaseModel, Field

from streams.atproto.syntax import is_tid
from streams.database import positions, schema
from streams.database.errors import DatabaseFailure
from streams.database.writer import lineage
from streams.gateway.api.queries.parameters import checked
from streams.gateway.api.repos import explained
from streams.gateway.context import Gateway
from streams.gateway.http.errors import HttpError, outage
from streams.gateway.http.routing import Routes
from streams.gateway.http.schemas import StrictModel
from streams.messages import FRAME_FORMAT, FRAME_HINT, Hint, Track
from streams.runtime.api.step import partition_for
from streams.runtime.cluster.peers import Unavailable
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.scope import Did
from streams.views.repos import RepoView, State

routes = Routes("Repos")

# Seconds before each hint after the last. A PDS's replica may lag, but a rev that never comes must
# not keep the PDS busy.
HINT_DELAYS = (0, 0.25, 1, 4, 16)
_SHORTEST_POLL, _LONGEST_POLL = 0.01, 0.25
_EXPLAIN_SECONDS = 1


class WaitOrder(StrictModel):
    did: Did
    rev: Annotated[str, checked(is_tid, "a rev, such as 3kabcdefghi22")] | None = Field(
        None, description="The `commit.rev` that the PDS gave for a write. Without it, any rev."
    )
    timeout: float = Field(10, gt=0, le=300, description="Seconds.")


class Reached(BaseModel):
    did: str
    rev: str = Field(description="The one asked for, or a later one.")
    database: bool = Field(description="Whether there is a database, which then has it too.")
    caveats: list[str] = Field(description="How the copy falls short, such as missing history.")


@routes("POST", "/admin/repos/wait")
async def wait_for_rev(gateway: Gateway, body: WaitOrder) -> Reached:
    """Track a repo if need be, and answer once a rev of it is in the topic and the database.

    After the timeout it is a 504 with the reason, and the work goes on.
    """
    wait = _RevWait(gateway, body.did, body.rev or "")
    try:
        async with asyncio.timeout(body.timeout):
            repo = await wait.run()
    except TimeoutError:
        what = f"Rev {body.rev} of {body.did}" if body.rev else body.did
        message = f"{what} is not in the {wait.stage} after {body.timeout:g} s."
        raise HttpError(504, f"{message} {await wait.reason()}", name="Timeout") from None
    has_database = gateway.database is not None
    return Reached(did=repo.did, rev=repo.synced_rev, database=has_database, caveats=repo.caveats)


class _RevWait:
    """Each stage is polled, and an outage only makes it last longer."""

    def __init__(self, gateway: Gateway, did: str, rev: str) -> None:
        self.stage = "topic"
        self._gateway, self._did, self._rev = gateway, did, rev
        self._repo: RepoView | None = None
        self._reached: RepoView | None = None
        self._end: int | None = None  # of its partition of `events`, once the rev was reached
        self._outage = ""
        self._tracking = False
        self._hints = 0
        self._hinted_at = 0.0

    async def run(self) -> RepoView:
        began = time.monotonic()
        while True:
            try:
                self._reached = self._reached or await self._in_repos()
                if self._reached and await self._readable():
                    return self._reached
                self._outage = ""
            except (Unavailable, DatabaseFailure) as error:
                self._outage = str(error)
            except KAFKA_ERRORS as error:
                self._outage = outage(error)
            share = (time.monotonic() - began) / 10
            await asyncio.sleep(min(max(share, _SHORTEST_POLL), _LONGEST_POLL))

    async def reason(self) -> str:
        if self._outage:
            return self._outage
        if self.stage == "database":
            return "Its writer is behind or has stopped: `standpipe status` says which."
        if self._reached:
            return "A transaction that is still open holds the topic back."
        if (repo := self._repo) is None:
            return "The `repos` role has not taken it up: `standpipe status` says why."
        summary = await explained(self._gateway, repo, _EXPLAIN_SECONDS)
        if repo.active and repo.synced_rev:
            return f"The copy has reached rev {repo.synced_rev}. {summary}"
        return summary

    async def _in_repos(self) -> RepoView | None:
        repo = self._repo = await self._gateway.workers.repo(self._did)
        if repo and repo.state is State.EXCLUDED:
            raise HttpError(409, f"{self._did} is not tracked: the configuration excludes it.")
        if not (repo and repo.tracked):
            if not self._tracking:
                await self._gateway.control.send("repos", [(self._did, Track(did=self._did))])
                self._tracking = True
        elif (
            repo.active and (repo.synced_rev or repo.history_until) and repo.synced_rev >= self._rev
        ):
            return repo
        elif self._hint_is_due(repo):
            hint = Hint(did=self._did, kind="wait", rev=self._rev).encode()
            message = self._did.encode(), hint, (FRAME_FORMAT, FRAME_HINT)
            await self._gateway.control.produce("frames", [message])
            self._hints, self._hinted_at = self._hints + 1, time.monotonic()
        return None

    def _hint_is_due(self, repo: RepoView) -> bool:
        if self._hints == len(HINT_DELAYS):
            return False
        # A fetch that has been hurried once needs no more.
        if repo.state in (State.PENDING, State.SYNCING) and (self._hints or self._tracking):
            return False
        return time.monotonic() >= self._hinted_at + HINT_DELAYS[self._hints]

    async def _readable(self) -> bool:
        """`repos` shows a rev only after its events are written, so they lie below today's end."""
        extents = await self._gateway.logs.extents(["events"])
        if not extents:
            raise Unavailable("The topic `events` has been deleted.")
        partition = partition_for(self._did, len(extents))
        end, stable = extents["events", partition]
        self._end = end if self._end is None else min(self._end, end)
        if stable < self._end:
            return False
        return await self._in_database(partition, self._end)

    async def _in_database(self, partition: int, end: int) -> bool:
        if (database := self._gateway.database) is None:
            return True
        self.stage = "database"
        if not await database.ask(positions.has_reached, partition, end):
            return False
        # Another deployment's offsets may be higher, and mean nothing here.
        owner = (await database.ask(schema.meta)).get(lineage.DEPLOYMENT, "")
        if lineage.KEY + owner not in await self._gateway.control.documents():
            raise lineage.refusal(database.location.name)
        return True
