"""A process that vouches for signatures before a handler needs them.

Nothing waits for it. A signature that it has not vouched for, byte for byte and with that very key,
is checked by the handler itself. It is started by the first backlog, and ended when idle.
"""

import asyncio
import logging
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from streams.atproto.repo.commits import SignedCommit
from streams.atproto.signatures import public_key
from streams.repos.signatures import verifier_process
from streams.repos.signatures.verifier_process import Claim

log = logging.getLogger(__name__)

IDLE_SECONDS = 10.0
REST_AFTER_FAILURE = 60.0
# More than this would be work that the handlers, which do not wait, have done by then.
_MAX_UNANSWERED = 512
_MAX_UNUSED = 8192


class SignatureVerifier:
    """It does nothing outside `serving`."""

    def __init__(self, idle_seconds: float = IDLE_SECONDS) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._idle_seconds = idle_seconds
        self._socket: socket.socket | None = None
        self._unsent = b""
        self._unanswered: deque[Claim] = deque()
        self._vouched: set[Claim] = set()
        self._asked_at = 0.0
        self._rests_until = float("inf")

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self._rests_until = 0
        try:
            yield
        finally:
            self._rests_until = float("inf")
            self._end()

    def has_room(self) -> bool:
        self._exchange()
        return len(self._unanswered) < _MAX_UNANSWERED and time.monotonic() >= self._rests_until

    def ask(self, claims: Sequence[Claim]) -> None:
        self._asked_at = time.monotonic()
        if len(self._vouched) > _MAX_UNUSED:
            self._vouched.clear()
        try:
            if self.process is None:
                self._start()
        except OSError as error:
            self._fail(error)
            return
        self._unanswered += claims
        self._unsent += verifier_process.encode(claims)
        self._exchange()

    def is_signed(self, commit: SignedCommit, multikey: str) -> bool:
        if self._vouched or self._unanswered:
            claim = multikey, commit.unsigned, commit.signature
            if claim not in self._vouched:
                self._exchange()
            if claim in self._vouched:
                self._vouched.remove(claim)
                return True
        return commit.signed_by(public_key(multikey))

    def _exchange(self) -> None:
        """Send and receive as much as can be without waiting."""
        if not (self._socket and self._unanswered):
            return
        try:
            if self._unsent:
                with suppress(BlockingIOError):
                    self._unsent = self._unsent[self._socket.send(self._unsent) :]
            answers = self._socket.recv(len(self._unanswered))
        except BlockingIOError:
            return
        except OSError as error:
            self._fail(error)
            return
        if not answers:
            self._fail("it ended")
        for holds in answers:
            claim = self._unanswered.popleft()
            if holds == 1:
                self._vouched.add(claim)

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._socket.setblocking(False)
            # Its own session spares it a terminal's Ctrl-C; -P keeps this folder off its path.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", verifier_process.__name__],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                start_new_session=True,
            )
        self._end_when_idle(self.process)

    def _end_when_idle(self, process: "subprocess.Popen[bytes]") -> None:
        if process is not self.process:
            return
        left = self._asked_at + self._idle_seconds - time.monotonic()
        if left > 0:
            asyncio.get_running_loop().call_later(left, self._end_when_idle, process)
        else:
            self._end()

    def _fail(self, cause: object) -> None:
        log.warning(
            "The process that checks signatures has failed (%s). They are checked on one core for "
            "%g s, which is slower. If this recurs, check the limits on memory and processes.",
            cause,
            REST_AFTER_FAILURE,
        )
        self._rests_until = time.monotonic() + REST_AFTER_FAILURE
        self._end()

    def _end(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        if self._socket:
            self._socket.close()
        self.process, self._socket, self._unsent = None, None, b""
        self._unanswered.clear()
        self._vouched.clear()
