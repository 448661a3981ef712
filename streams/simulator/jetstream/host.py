"""One Jetstream server and its log of events."""

from functools import partial
from threading import RLock
from typing import Literal

import orjson

from streams.simulator.jetstream import events
from streams.simulator.jetstream.events import Event
from streams.simulator.model.frames import Frame
from streams.simulator.model.hosts import Host


class Jetstream(Host):
    """Its log holds events as JSON. Frames are only decoded once somebody asks for them."""

    def __init__(self, name: str, url: str, lock: RLock, first_seq: int = 1) -> None:
        super().__init__(name, "jetstream", url, lock)
        self.version: Literal["legacy", "v2"] = "v2"
        self.lookback: float | None = None
        """How many seconds it replays. By default 24 hours for "legacy" and 36 for "v2"."""
        self.dictionary_id = 20260811
        """Of the dictionary of `subscribeEvents`. A new id retires the old dictionary."""
        self.log.seq = self.log.trimmed_to = first_seq - 1
        self._relay_seq = 0
        self._microseconds = 0

    @property
    def seq(self) -> int:
        """The sequence number of its newest event."""
        self.log.catch_up()
        return self.log.seq

    def receive(self, frame: Frame, now: float) -> None:
        self._relay_seq += 1
        self.log.defer(partial(self._convert, frame, self._relay_seq, now))

    def announce(self, event: Event, now: float) -> None:
        """Send an event that no frame stands behind."""
        self.log.defer(partial(self._append, event, now))

    def expire(self, now: float) -> None:
        """Drop the events that have left the window."""
        self.log.catch_up()
        usual = (24 if self.version == "legacy" else 36) * 3600
        oldest = now - (usual if self.lookback is None else self.lookback)
        self.log.trim(len(self.log.entries) - self.log.count_before(oldest))

    def _convert(self, frame: Frame, relay_seq: int, now: float) -> None:
        for event in events.of_frame(frame.numbered(relay_seq)):
            if frame.flaw == "altered":
                self._append(events.falsified(event), now)
            else:
                self._append(event | {"damaged": frame.flaw == "damaged"}, now)

    def _append(self, event: Event, now: float) -> None:
        self._microseconds = max(self._microseconds + 1, round(now * 1e6))
        self.log.append(Frame(orjson.dumps(event), None, event["did"]), self._microseconds / 1e6)
