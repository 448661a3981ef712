"""The sizes of the scale benchmarks, all of which one option can shrink."""

from benchmarks import race
from benchmarks.fixture import Recipe


class Sizes:
    def __init__(self, factor: float) -> None:
        self._factor = factor
        self.burst = self.of(race.BURST)
        self.paced = self.of(race.RATE * race.SECONDS)
        # At full size this is the race's fixture.
        self.base = Recipe(self.of(race.REPOS), self.of(race.RECORDS), self.burst + self.paced)

    def of(self, full_size: int) -> int:
        return max(round(full_size * self._factor), 1)
