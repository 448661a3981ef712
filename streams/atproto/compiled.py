"""The optional compiled core, which `native/` builds: whether it is used, and what it offers.

It gives the result that the Python of this package would give, or it declines by returning None.
Then the Python decides, and words the fault if there is one. All but a walk may be used from
several threads at once, and work on 64 KiB or more releases the GIL.
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Final, Literal, NamedTuple, Protocol, TypeVar, cast

# Raise it, here and in native/src/lib.rs, with any change to a signature, a rule or a limit.
INTERFACE: Final = 1
MODULE: Final = "standpipe_native"
# It does not begin as settings do, since `standpipe run` keeps those from its workers.
OFF_VARIABLE: Final = "NO_STANDPIPE_NATIVE"

_INSTALL = "with Rust 1.88 or later, run `pip install ./native` in this release's source"
_Frame = TypeVar("_Frame")

log = logging.getLogger(__name__)


class CompiledWalk(Protocol):
    """The records of a whole export, in order."""

    declined: bool
    collection: str | None  # of the next record; None at the end, or once declined

    def skip(self) -> None:
        """Verify the rest of the collection."""

    def take(
        self, room: int, /
    ) -> tuple[list[str], list[bytes], list[bytes], int, tuple[str, bytes] | None]:
        """Paths, CIDs, JSON and size of the collection's next records, until they fill `room`.

        It stops early at a record whose JSON it declines, and gives its path and CID last.
        """


class CompiledCar(Protocol):
    """Blocks that have been hashed."""

    def get(self, cid: bytes, /) -> bytes | None: ...

    def prove(
        self, root: bytes, ops: Sequence[object], prev_data: bytes | None, /
    ) -> tuple[list[tuple[str, str, bytes | None, bytes | None]], list[str]] | None:
        """The `changes` and `bad_paths` of a `Proof`."""

    def has_prefix(self, root: bytes, prefix: bytes, /) -> bool | None:
        """As `PartialTree.has_prefix`, for a tree that `prove` has accepted."""

    def walk(self, root: bytes, max_collections: int, max_bytes: int, /) -> CompiledWalk: ...


class CompiledCore(Protocol):
    def record_json(self, block: bytes, /) -> bytes | None: ...

    def peek_commit(self, raw: bytes, /) -> tuple[str, int, str] | None:
        """The DID, seq and time of a `#commit`."""

    def decode_commit(
        self, raw: bytes, make_frame: Callable[..., _Frame], make_op: Callable[..., object], /
    ) -> _Frame | None: ...

    def open_car(self, data: bytes, start: int, /) -> CompiledCar | None:
        """`start` is where the header ends."""


class CoreChoice(NamedTuple):
    name: Literal["compiled", "python"]
    sentence: str
    remedy: str = ""  # how to get the compiled core
    broken: bool = False  # one is installed, but cannot be used


def load(environment: Mapping[str, str]) -> tuple[CompiledCore | None, CoreChoice]:
    if environment.get(OFF_VARIABLE, "").strip().lower() not in ("", "0", "false", "no", "off"):
        return None, _python(f"{OFF_VARIABLE} is set", "Unset it to use the compiled core.")
    rebuild = f"Build it again: {_INSTALL}."
    try:
        module = import_module(MODULE)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and error.name == MODULE:
            return None, _python("the compiled core is not installed", f"To add it, {_INSTALL}.")
        return None, _python(f"the compiled core does not load ({error})", rebuild, broken=True)
    if getattr(module, "INTERFACE", None) != INTERFACE:
        return None, _python("the compiled core is of another release", rebuild, broken=True)
    return cast(CompiledCore, module), CoreChoice("compiled", "The compiled core verifies repos.")


def _python(reason: str, remedy: str, *, broken: bool = False) -> CoreChoice:
    sentence = f"Python verifies repos, which takes more CPU, because {reason}."
    return CoreChoice("python", sentence, remedy, broken)


core, _choice = load(os.environ)


def core_in_use() -> CoreChoice:
    return _choice


def log_core() -> None:
    """Say which core is in use. A worker does so once, as it starts."""
    level = logging.WARNING if _choice.broken else logging.INFO
    log.log(level, "%s", f"{_choice.sentence} {_choice.remedy}".strip())
