"""What each checkpoint notes of the topics around it, so that a later owner can tell a loss.

A checkpoint travels with its outputs, so it cannot know their offsets. It predicts them: exactly
for the partition that only it writes, and as a lower bound for those that it shares.
"""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from streams.runtime.api.step import Output
from streams.runtime.kafka.fetcher import Source
from streams.runtime.kafka.writing.producer import CommitFailed

_target = itemgetter(0, 1)


def fingerprint(key: bytes | None, value: bytes | None) -> int:
    """Tells a record from another at the same offset. It is negative for a tombstone."""
    checksum = zlib.crc32(key or b"")
    return -1 - checksum if value is None else zlib.crc32(value, checksum)


@dataclass
class Marks:
    """`ends`, `last_output` and `newest` are as in `CheckpointRecord`."""

    own: Source | None = None
    next_offsets: dict[Source, int] = field(default_factory=dict)  # at the least
    ends: dict[str, dict[int, int]] = field(default_factory=dict)
    last_output: int | None = None
    newest: float = 0
    unsaved: bool = False  # they must be committed even if nothing else is
    _expected: list[Source] = field(default_factory=list)

    def expect(self, outputs: Sequence[Output]) -> None:
        """Move the marks to where they will be once `outputs` are committed."""
        self.unsaved, self._expected = False, []
        for target, count in Counter(map(_target, outputs)).items():
            if target in self.next_offsets:
                self._expected.append(target)
                self.ends.setdefault(target[0], {})[target[1]] = self.next_offsets[target] + count
            if target == self.own:
                last = next(each for each in reversed(outputs) if _target(each) == target)
                self.last_output = fingerprint(last[2], last[3])

    def confirm(self, written: Mapping[Source, int], *, transaction: bool = True) -> None:
        """Take the last offsets that Kafka gave. Raises `CommitFailed` if a log has shrunk."""
        overtaken = 0 if transaction else 1  # the last transaction's marker may yet be to come
        for target in self._expected:
            last, ends = written[target], self.ends[target[0]]
            if last + 1 + overtaken < ends[target[1]]:
                raise CommitFailed(f"{target[0]} is shorter than it was")
            self.unsaved |= target == self.own and last + 1 != ends[target[1]]
            ends[target[1]] = last + 1
            self.next_offsets[target] = last + 1 + transaction  # past its marker

    def restart_own(self, end: int) -> None:
        """Take the own partition as it is, up to `end`."""
        assert self.own
        self.next_offsets[self.own] = self.ends.setdefault(self.own[0], {})[self.own[1]] = end
        self.last_output, self.unsaved = None, True
