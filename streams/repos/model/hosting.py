"""Whether a repo's account is served, and what consumers have been told of that."""

from enum import StrEnum

from msgspec import Struct, field

from streams.repos.model.identity import IdentityPart


class HostingStatus(StrEnum):
    """Hosting status, in Tap's words. It is unknown until the PDS or a frame has told."""

    UNKNOWN = ""
    ACTIVE = "active"
    DEACTIVATED = "deactivated"
    SUSPENDED = "suspended"
    TAKENDOWN = "takendown"
    DELETED = "deleted"

    @classmethod
    def inactive(cls, text: str | None) -> "HostingStatus":
        """The status for an account that is not served. Upstream's set is open; ours is not."""
        known = (cls.SUSPENDED, cls.TAKENDOWN, cls.DELETED)
        return next((status for status in known if status == text), cls.DEACTIVATED)


class Takedown(Struct, gc=False):
    """A relay's word that an account is taken down or suspended."""

    status: HostingStatus
    at: float


class HostingPart(IdentityPart):
    status: HostingStatus = HostingStatus.UNKNOWN
    status_at: float = 0
    checked_at: float = 0  # when the last answered export or head check was sent
    # What the PDS said, until a look-up with an id above the serial shows that it is still its PDS
    unconfirmed_status: HostingStatus = field(default=HostingStatus.UNKNOWN, name="claim")
    unconfirmed_serial: int = field(default=0, name="claimed")
    announced: str = ""  # the handle and status last written to `events`
    heard_of: bool = False  # a live source told of the account before it was first announced
    in_directory: bool = False  # it is shown under its collections
    takedowns: dict[str, Takedown] = field(default_factory=dict)  # by relay
    withheld: bool = False  # it would be active but for `takedowns`
    said_deleted_at: float = 0  # when we heard a source call it deleted

    def adopt_status(self, status: HostingStatus) -> None:
        self.status = status

    def take_down(self, relay: str, takedown: Takedown) -> None:
        self.takedowns[relay] = takedown

    def lift_takedown(self, relay: str) -> None:
        self.takedowns.pop(relay, None)

    def under_takedowns(self, status: HostingStatus) -> HostingStatus:
        """Note the status that its PDS gives it, and return what the relays make of that."""
        self.withheld = status is HostingStatus.ACTIVE and bool(self.takedowns)
        return max(each.status for each in self.takedowns.values()) if self.withheld else status

    def said_deleted(self, at: float) -> None:
        self.said_deleted_at = at

    def status_known_at(self, at: float) -> None:
        """From here on, `#account` frames older than `at` change nothing."""
        self.status_at = max(self.status_at, at)

    def checked(self, at: float) -> None:
        self.checked_at = at

    def await_confirmation(self, status: HostingStatus, serial: int) -> None:
        self.unconfirmed_status, self.unconfirmed_serial = status, serial

    def drop_unconfirmed_status(self) -> None:
        self.unconfirmed_status = HostingStatus.UNKNOWN

    def note_announced(self, news: str) -> None:
        self.announced, self.heard_of = news, False

    def hear_of_account(self) -> None:
        self.heard_of = not self.announced

    def show_in_directory(self, *, shown: bool) -> None:
        self.in_directory = shown
