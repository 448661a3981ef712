"""Histories of a network of all known PDS programs, followed in every way that there is."""

from contextlib import nullcontext
from dataclasses import replace

from streams.simulator.model.profiles import MIXED
from tests.model.history import SIZES, SWEEP_INTERVAL, History

METHODS = ("describeRepo", "getLatestCommit", "getRepo", "getRecord", "getBlocks")


class MixedHistory(History):
    """Ranges, hints, directories, dropped frames and relays' takedowns, and changes among them."""

    sizes = SIZES | {
        "streams.repos.handlers.hints.MAX_HINT_PATHS": 4,
        "streams.repos.lifecycle.sweeps.MAX_QUIET_INTERVALS": 2,
        "streams.repos.lifecycle.sweeps.MAX_GONE_INTERVALS": 2,
        "streams.repos.lifecycle.sweeps.MAX_LISTED_INTERVALS": 2,
    }

    def __init__(self, seed):
        super().__init__(seed)
        net, self.hinted = self.net, False
        self.chaos.hint_fault_rate, self.chaos.relay_takedown_rate = 0.3, 0.05
        if not self.lossy:
            self.chaos.fault_rate = 0  # a damaged frame is a lost hint
            mishap = net.hints
            net.hints = lambda _fault, on: mishap("repeated", on)
            # Jetstream drops what it cannot decode, and tells of its own relay's takedowns alone.
            net.write_unreadable, take_down = net.create, net.relay_take_down
            net.relay_take_down = lambda did, _relay=None: take_down(did)

    def _prepare_hosts(self):
        random, net = self.random, self.net
        profiles = [random.choice(MIXED) for _ in net.pdses]
        for pds, profile in zip(net.pdses, profiles, strict=True):
            pds.legacy = False
            net.set_profile(pds, profile)
            if profile == "bridgy-fed":  # as if every repo were old
                pds.profile = replace(pds.profile, export_max_age=-1)
            pds.max_url_length = random.choice((16_000, 500))
            if profile != "bridgy-fed" and random.random() < 0.4:
                method, status = random.choice(METHODS), random.choice((401, 404, 500, 501))
                net.fault(pds, "missing", method=method, status=status)
                self.log.append(f"{pds.name} answers {method} with {status}")
        net.relay.directory = random.choice(("exact", "collectiondir", "lightrail"))
        # Only a sweep finds the restored backups that a legacy Jetstream does not tell of.
        net.jetstream.version = random.choice(("v2", "legacy")) if self.lossy else "v2"
        self.log.append(f"{profiles} {net.relay.directory}")

    def _configure(self, sources=None, ways=None, **scope):
        super()._configure(sources, ways if self.config.version else self._ways(), **scope)

    def _ways(self):
        random = self.random
        hinted = random.random() < 0.5
        self.hinted |= hinted
        return {
            "jetstreams": [self.net.jetstream.url] if hinted else [],
            "backfill": random.choice(("export", "ranges", "auto")),
            "discovery": random.choice(("crawl", "directory")),
            "drop_unwanted": self.config.drop_unwanted or random.random() < 0.6,
        }

    def _operate(self):
        if self.random.random() < 0.2:
            self._configure(ways=self._ways())
        else:
            super()._operate()

    def _calm_down(self):
        net = self.net
        for did in net.dids:
            for relay in net.truth(did).taken_down_by:
                with net.frames("lost") if self.lossy else nullcontext():
                    net.relay_reinstate(did, relay)
        self.machine.advance(2 * SWEEP_INTERVAL if self.lossy else 0)
        super()._calm_down()
        # A takedown is followed only if it is heard of, so the one that stands is made last.
        views = filter(None, map(self.machine.view, net.dids))
        did = next((view.did for view in views if view.tracked and view.active), None)
        if did and self.random.random() < 0.3:
            self.log.append(f"relay_take_down {did}")
            net.relay_take_down(did)
            self.machine.advance(300)

    def problems(self):
        """Some hosts call any inactive account deactivated. Records that stay are still wrong."""
        harmless = {
            f"{did}: the status is deactivated, not {status}"
            for status in ("deleted", "takendown")
            for did in self.net.dids
            if self.net.host(self.net.truth(did).pds).profile.inactive_repo == "deactivated"
        }
        return [each for each in super().problems() if each not in harmless]

    def _wrongly_tracked(self, tracked):
        """Under a prefix, a directory can be asked only once some repo has shown a collection."""
        scope = self.config.scope
        shown = (name for did in tracked for name in self.net.truth(did).collections)
        blind = (
            self.config.discovery == "directory"
            and any(signal.endswith("*") for signal in scope.signals)
            and not scope.signal_in(shown)
        )
        unknown = {f"{did} is not tracked" for did in self.net.dids if not self.machine.view(did)}
        return [
            each for each in super()._wrongly_tracked(tracked) if not (blind and each in unknown)
        ]

    def _wrongly_indexed(self, tracked):
        """Hints do not tell of unwanted collections: only a sweep does."""
        return [] if self.hinted and not self.lossy else super()._wrongly_indexed(tracked)
