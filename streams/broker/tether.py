"""Child processes that cannot outlive their parent, however it dies."""

from collections.abc import Sequence

# The shell leaves a watcher behind and then becomes the program, so the pid, signals and exit
# status are the program's own. The kernel closes the parent's end of the pipe even on kill -9;
# the watcher then kills the process group. A group's id cannot be reused while the watcher is
# in it, so a stranger is never hit.
_GUARD = """
exec 3<&0 </dev/null
(trap '' HUP INT TERM; read -r _ <&3; kill -s KILL -- "-$$") >/dev/null 2>&1 &
exec "$@" 3<&-
"""


def tethered(argv: Sequence[str]) -> list[str]:
    """Wrap a command so that it, and all that it starts, is killed when its stdin closes.

    Start the result with `stdin=PIPE` and `start_new_session=True`. Write nothing to the pipe,
    and close it once the program has exited.
    """
    return ["/bin/sh", "-c", _GUARD, "standpipe-tether", *argv]
