"""An instance with nothing to do: `python -m benchmarks.idle`."""

import asyncio

import click

from benchmarks.contenders import Standpipe
from benchmarks.playback import Playback
from benchmarks.report import Figures, by_process, json_option, measure, show, size_option
from benchmarks.trial import rest, staged

_SETTLE = 5


async def idle(seconds: int) -> Figures:
    async with staged(Standpipe, Playback([])) as standpipe, standpipe.running():
        await asyncio.sleep(_SETTLE)
        cost = await rest(standpipe, seconds)
        memory = standpipe.meter.memory()
    return {
        "Seconds to healthy": standpipe.seconds_to_healthy,
        "% of a core": cost.cores * 100,
        "Memory, MB": sum(memory.values()),
        **by_process("% of a core", cost.cpu, 100 / seconds),
        **by_process("MB", memory),
    }


@click.command()
@size_option("--seconds", 30, "How long to watch it.")
@json_option
def main(seconds: int, as_json: bool) -> None:
    """Start on an empty folder, follow a silent relay, and measure CPU and memory."""
    show({"idle": measure(idle(seconds))}, as_json=as_json)


if __name__ == "__main__":
    main()
