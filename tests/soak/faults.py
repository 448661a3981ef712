"""What is done to the deployment itself: to its workers, its broker and its configuration."""

import signal
import time
from collections import Counter

import httpx

from streams.simulator.data.records import BLOCK, POST
from tests.soak.ways import FILTERS
from tests.support import damage

GAP = (2, 6)  # seconds between faults
ABSENCE = (1, 12)  # seconds that a worker stays away: on both sides of the session timeout
UNTIL_REPLACED = (20, 45)
UNSYNCED = 1.5  # seconds of writes that a power cut can take

_MODES = ("full", "full", "full", "full", "signal", "manual", "index")


class Faults:
    """Deals faults from a shuffled deck, so that even a short soak has every kind. They overlap."""

    def __init__(self, app, broker, databases, witness, random, journal):
        self.counts = Counter()
        self._app = app
        self._broker = broker
        self._databases = databases
        self._witness = witness
        self._random = random
        self._journal = journal
        self._away = {}  # by worker: when it comes back, and how
        self._deck = [self._kill, self._change_scope] * 2
        self._deck += [self._stop, self._freeze, self._freeze_for_good, self._restart_broker]
        self._deck += [self._wipe, self._wipe_role, self._damage_tables, self._cut_power]
        self._database_deck = [self._kill_writer, self._crash_postgres]
        self._database_deck += [self._freeze_writer, self._put_database_back]
        self._dealt = 0

    def inflict(self, until):
        """Deal half of the deck, each with a fault of a database, unless `until()` comes true."""
        self._databases.keep_copy()
        for _ in range(len(self._deck) // 2):
            if until():
                return
            if self._dealt % len(self._deck) == 0:
                self._random.shuffle(self._deck)
            self._deck[self._dealt % len(self._deck)]()
            self._database_deck[self._dealt % len(self._database_deck)]()
            self._dealt += 1
            self._rest(self._random.uniform(*GAP))

    def end(self):
        for worker in list(self._away):
            self._bring_back(worker)

    def settle_scope(self, way):
        """Ask for the scope of `way`. Returns what that wants, or None if it is not yet in force.

        Call it again and again: a change that timed out earlier may still take effect.
        """
        self._rest(0)
        return way.wanted(self._app.simulator.network) if self._configure(way.scope()) else None

    def _rest(self, seconds):
        deadline = time.monotonic() + seconds

        def rested():
            now = time.monotonic()
            for worker in [worker for worker, (due, _) in self._away.items() if due <= now]:
                self._bring_back(worker)
            return now >= deadline

        self._app.wait_for(rested, seconds + 60)  # fails if a worker ends by itself

    def _bring_back(self, worker):
        self._journal.note(f"{worker.name} is back")
        self._away.pop(worker)[1]()

    def _did(self, kind, detail):
        self.counts[f"faults: {kind}"] += 1
        self._journal.say(f"{kind}: {detail}")

    def _pick(self, *, writer=False):
        """Any worker, made present. `repos` holds the most state, so it gets twice its share."""
        workers = [each for each in self._app.workers() if (each.role == "database") == writer]
        worker = self._random.choice(workers + [each for each in workers if each.role == "repos"])
        if worker in self._away:
            self._bring_back(worker)
        return worker

    def _keep_away(self, kind, worker, bring_back, absence=ABSENCE):
        seconds = self._random.uniform(*absence)
        self._away[worker] = time.monotonic() + seconds, bring_back
        self._did(kind, f"{worker.name}, for {seconds:.0f} s")

    def _kill(self):
        worker = self._pick()
        worker.kill()
        self._keep_away("worker killed", worker, worker.start)

    def _freeze(self):
        worker = self._pick()
        worker.freeze()
        self._keep_away("worker frozen", worker, worker.thaw)

    def _freeze_for_good(self):
        """It never thaws, and is replaced as a liveness probe would have it."""
        worker = self._pick()
        worker.freeze()

        def replace():
            worker.kill()
            worker.start()

        self._keep_away("worker frozen until it is replaced", worker, replace, UNTIL_REPLACED)

    def _stop(self):
        worker = self._pick()
        _stop_cleanly(worker)
        self._keep_away("worker stopped", worker, worker.start)

    def _kill_writer(self):
        worker = self._pick(writer=True)
        worker.kill()
        self._keep_away("database's writer killed", worker, worker.start)

    def _freeze_writer(self):
        worker = self._pick(writer=True)
        worker.freeze()
        self._keep_away("database's writer frozen", worker, worker.thaw)

    def _crash_postgres(self):
        self._did("PostgreSQL crashed", "starting it again")
        self._databases.postgres.stop()
        self._databases.postgres.start()

    def _put_database_back(self):
        if self._databases.put_copy_back():
            self._did("SQLite put back", "to the round's start")

    def _damage_tables(self):
        """Stopping it first puts its rows into the files that are damaged."""
        worker = self._random.choice(self._with_disks())
        if worker in self._away:
            self._bring_back(worker)
        _stop_cleanly(worker)
        self.counts["faults: table files damaged"] += damage.damage_tables(worker.data_dir)
        self._keep_away("worker stopped and its tables damaged", worker, worker.start)

    def _wipe(self):
        self._wipe_one(self._random.choice(self._with_disks()))

    def _wipe_role(self):
        """No standby is left, so all that the role knows must come from the compacted changelog."""
        role = self._random.choice(self._with_disks()).role
        for worker in self._with_disks():
            if worker.role == role:
                self._wipe_one(worker)

    def _with_disks(self):
        return [each for each in self._app.workers() if each.role not in ("gateway", "database")]

    def _wipe_one(self, worker):
        worker.kill()
        worker.wipe()
        self._keep_away("worker killed and its disk wiped", worker, worker.start)

    def _restart_broker(self):
        with self._witness.outage():
            if self._random.random() < 0.5:
                self._did("broker killed", "starting it again")
                self._broker.kill()
            else:
                self._did("broker stopped", "starting it again")
                self._broker.stop()
            self._broker.start()

    def _cut_power(self):
        """Everything dies, and half of the partitions lose what they took in the last moments."""
        since, before = time.time(), self._open_segments()
        self._rest(UNSYNCED)
        with self._witness.outage(lost_since=since):
            self._away.clear()
            self._broker.kill()
            self._app.kill()
            # A segment that has been closed since may have been compacted too.
            after = self._open_segments()
            grown = [path for path in sorted(before) if 0 < before[path] < after.get(path, 0)]
            cut = self._random.sample(grown, (len(grown) + 1) // 2)
            damage.cut_back({path: before[path] for path in cut})
            self.counts["faults: tails lost"] += len(cut)
            self._did("power cut", ", ".join(sorted(path.parent.name for path in cut)))
            self._broker.start()
            for worker in self._app.workers():
                worker.start()

    def _open_segments(self):
        """The size of the last segment of each partition."""
        sizes = damage.segment_sizes(self._app.folder / "kafka", self._app.topic("*"))
        last = {path.parent: path for path in sorted(sizes)}
        return {path: sizes[path] for path in last.values()}

    def _change_scope(self):
        random = self._random
        mode = random.choice(_MODES)
        scope = {
            "mode": mode,
            "signals": [random.choice((POST, BLOCK))] if mode == "signal" else [],
            "collections": random.choice(FILTERS),
            "excludes": random.sample(self._app.simulator.network.dids, random.choice((0, 0, 3))),
        }
        self._journal.note(f"asking for {scope}")
        kind = "scope changed" if self._configure(scope) else "scope change not confirmed"
        collections = ", ".join(scope["collections"]) or "every collection"
        self._did(kind, f"{mode} mode, {collections}, {len(scope['excludes'])} excluded")

    def _configure(self, scope):
        for worker in self._app.workers():
            if worker.role == "gateway" and worker not in self._away:
                url, change = f"{worker.url}/admin/config", scope | {"allow_narrowing": True}
                try:
                    answer = self._app.http.patch(url, json=change, timeout=15)
                except httpx.TransportError:
                    continue
                if answer.status_code != 503:
                    assert answer.is_success, f"{change}: {answer.status_code} {answer.text}"
                    return True
        return False


def _stop_cleanly(worker):
    code = worker.stop()
    # One that is still importing has no handler for the signal yet.
    assert code in (0, -signal.SIGTERM), f"{worker.name} exited with {code} when stopped"
