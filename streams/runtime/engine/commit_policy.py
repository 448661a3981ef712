"""When a step that is open to more work must be committed.

A transaction costs as much CPU as a thousand records do, so bulk work shares as few as it can.
Times here are monotonic.
"""

import math

from streams.runtime.api.role import Role
from streams.runtime.api.step import Step

# Seconds for a step on which nobody waits: one that has changed rows, and one that has only read.
LINGER_CHANGED = 0.25
LINGER_READ = 1.0
# In commit intervals: bulk work gathers until none has come for the first, or for the second.
LULL_INTERVALS = 3
GATHER_INTERVALS = 12
GATHERED_BYTES = 3 << 20


class CommitPolicy:
    """Follows the steps of one partition. With no step open, `deadline` is infinite."""

    def __init__(self, role: Role, commit_interval: float) -> None:
        self.deadline = math.inf
        self._role = role
        self._lull = LULL_INTERVALS * commit_interval
        self._longest = GATHER_INTERVALS * commit_interval
        self._opened = math.inf
        self._size = 0
        self._busy_until = -math.inf

    def filled(self, step: Step, now: float, *, low_latency: bool, submitted: bool) -> None:
        """Move the deadline. The flags say what kinds of work the step holds."""
        self._opened = min(self._opened, now)
        awaited = submitted or step.outputs or (step.changes and self._role.tasks)
        if not (awaited or step.full):
            self.deadline = self._opened + (LINGER_CHANGED if step.changes else LINGER_READ)
        elif low_latency or step.full or step.size > GATHERED_BYTES or now > self._busy_until:
            self.deadline = now
        elif step.size > self._size or self.deadline == math.inf:
            self._busy_until = now + self._lull
            self.deadline = min(self._busy_until, self._opened + self._longest)
        self._size = step.size

    def committed(self, step: Step, now: float) -> None:
        """Work that follows closely on other work is taken for bulk; the first never waits."""
        self.deadline = self._opened = math.inf
        self._size = 0
        if step.size:
            self._busy_until = now + self._lull
