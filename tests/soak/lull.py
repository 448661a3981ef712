"""When the network stands still, a status with no problem and no work waiting must be true."""

import re
import time

import httpx

from tests.soak.verdict import AT_REST, some

# The status is not one instant's picture: a change may be between two roles, and a worker that
# has just frozen counts as well until its session ends.
BELIEVED_AFTER = 20

_DID = re.compile(r"did:\S+")
_SILENT_FRAMES = re.compile(r"\((?!repeated\)|reordered\))[a-z-]+\)$")
_SILENT_HINTS = re.compile(r"hints (lost|altered) |write_unreadable |relay_reinstate ")


class SilentLosses:
    """The accounts with a change of which no stream told, so that only a sweep can find it."""

    def __init__(self):
        self.dids = set()

    def note(self, done, *, by_hints):
        """Take one line of `Chaos.step`."""
        action = done.rpartition("; ")[2]
        did = _DID.search(action)[0]
        if _SILENT_FRAMES.search(action) or (by_hints and _SILENT_HINTS.search(done)):
            self.dids.add(did)
        elif action.startswith("write ") and not by_hints:
            self.dids.discard(did)  # this commit shows the gap before it


def looks_well(status):
    """Whether an answer of `/admin/status` names no problem and shows no work."""
    repos = status["repos"]
    if status["problems"] or status["troubled_hosts"] or not repos:
        return False
    unsettled = (count for state, count in repos["states"].items() if state not in AT_REST)
    return not (any(unsettled) or repos["held"] or any(repos["queues"].values()))


class Lull:
    """Waits for the copy to be right, and objects if the status said so long before it was."""

    def __init__(self, app, witness, losses, believed_after=BELIEVED_AFTER):
        self._app = app
        self._witness = witness
        self._losses = losses
        self._believed_after = believed_after
        self._well_since = None

    def judge(self, settle_scope, patience):
        """Returns a line for each thing that is wrong. Accounts with silent losses are left out."""
        deadline = time.monotonic() + patience
        while True:
            self._witness.follow()
            if damning := self._witness.damning():
                return damning
            wanted = settle_scope()
            wrong = (
                self._differences(wanted) if wanted else ["The gateway takes no change of scope"]
            )
            if not wrong:
                return []
            if wanted and self._believed():
                return some("Wrong while the status is well", wrong)
            if time.monotonic() > deadline:
                return some("Never came right", wrong)
            time.sleep(1)

    def _differences(self, wanted):
        # A handle can pass to another account with no frame, and is checked again by a timer.
        by_did = {
            did: self._witness.differences([did], wanted.collections, handles=False)
            for did in wanted.dids
        }
        self._losses.dids -= {did for did, lines in by_did.items() if not lines}
        return [line for did in by_did.keys() - self._losses.dids for line in by_did[did]]

    def _believed(self):
        now = time.monotonic()
        if not any(map(self._says_well, self._app.workers())):
            self._well_since = None
            return False
        self._well_since = self._well_since or now
        return now - self._well_since >= self._believed_after

    def _says_well(self, worker):
        if worker.role != "gateway":
            return False
        try:
            answer = self._app.http.get(f"{worker.url}/admin/status", timeout=5)
        except httpx.TransportError:
            return False
        return answer.is_success and looks_well(answer.json())
