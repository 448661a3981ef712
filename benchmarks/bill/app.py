"""An app whose users have the largest repos of a simulated network."""

import asyncio
import time
from random import Random

from benchmarks.bill.services import NOTE
from benchmarks.readers import Reader
from streams.simulator.data.records import random_collection
from streams.simulator.network import Network

_FIRST_NOTES = 5


class App:
    def __init__(self, network: Network, repos: int, records: int, users: int) -> None:
        self.notes = 0
        self._network = network
        self._random = Random(0)
        # Tap resolves handles in the public DNS and nowhere else, so no account has one.
        self._dids = network.populate(repos, records, handles=False)
        self._users = sorted(self._dids, key=lambda did: -len(network.truth(did).cids))[:users]
        with network.frames("lost"):  # they were written before the replay window
            for _ in range(_FIRST_NOTES * len(self._users)):
                self._write_note()

    def prepare(self, unwanted: int) -> None:
        """Make other apps' commits, and among them a note of each user. Hold their frames."""
        with self._network.held():
            for _ in self._users:
                for _ in range(unwanted // len(self._users)):
                    did = self._random.choice(self._dids)
                    self._network.create(did, random_collection(self._random))
                self._write_note()

    async def delays(self, reader: Reader, rate: int, seconds: int) -> list[float]:
        """Write notes evenly, and return the seconds from each write until its event was read."""
        began, written = time.perf_counter(), {}
        for number in range(rate * seconds):
            await asyncio.sleep(began + number / rate - time.perf_counter())
            rkey = self._write_note()
            written[rkey] = time.perf_counter()
        await reader.reach(self.notes)
        return [reader.first_seen(rkey) - at for rkey, at in written.items()]

    def truth(self) -> dict[str, str]:
        """The CID of each note, by `DID/PATH`."""
        return {
            f"{did}/{path}": cid
            for did in self._users
            for path, cid in self._network.truth(did).cids.items()
            if path.startswith(f"{NOTE}/")
        }

    def _write_note(self) -> str:
        did = self._users[self.notes % len(self._users)]
        self.notes += 1
        path = self._network.create(did, NOTE, {"text": f"Note number {self.notes}"})
        return path.partition("/")[2]
