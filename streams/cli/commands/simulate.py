"""`standpipe simulate`: a made-up network to develop against offline."""

import gc
import json
import shlex
import signal
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from streams.simulator.server import Simulator

_APP = "app.bsky.feed.post"
_LAST_PORT = 65535
_LOGGED_REQUESTS = 10_000
_COUNT = click.IntRange(min=0)
_CHANCE = click.FloatRange(0, 1)


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=0, help="The same seed gives the same accounts and history.")
@click.option("--repos", default=50, type=click.IntRange(min=1), help="Accounts at the start.")
@click.option("--records", default=5000, type=_COUNT, help="Records among them at the start.")
@click.option("--pdses", default=3, type=click.IntRange(1, 500), help="Number of PDSes.")
@click.option("--relays", default=1, type=click.IntRange(1, 10), help="Number of relays.")
@click.option("--jetstreams", default=1, type=click.IntRange(1, 10), help="Number of Jetstreams.")
@click.option("--offline-hosts", default=0, type=_COUNT, help="Dead PDSes that the relays list.")
@click.option("--mixed", is_flag=True, help="Have the PDSes behave as the known programs, in turn.")
@click.option(
    "--real-proportions/--no-real-proportions",
    default=True,
    help="Whether commits are padded to the size of real ones.",
)
@click.option("--rate", default=5.0, type=click.FloatRange(min=0), help="Writes a second.")
@click.option(
    "--fault-rate",
    default=0.0,
    type=_CHANCE,
    help="The chance that a write's frames, or its hints, go wrong. Hosts fail a tenth as often.",
)
@click.option(
    "--lifecycle-rate",
    default=0.0,
    type=_CHANCE,
    help="The chance of a move, rename, deletion or the like in place of a write.",
)
@click.option("--handles/--no-handles", default=True, help="Whether documents claim a handle.")
@click.option("--bind", default="127.0.0.1", metavar="ADDRESS", help="The address to listen on.")
@click.option("--advertise", metavar="HOST", help="The host name in URLs, if not that address.")
@click.option(
    "--port",
    default=0,
    type=click.IntRange(0, _LAST_PORT),
    help="The first of consecutive ports: relay, PLC, resolver, PDSes, further relays, "
    "Jetstreams. 0 picks free ones.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the URLs as one line of JSON.")
def simulate(
    *,
    seed: int,
    repos: int,
    records: int,
    pdses: int,
    relays: int,
    jetstreams: int,
    offline_hosts: int,
    mixed: bool,
    real_proportions: bool,
    rate: float,
    fault_rate: float,
    lifecycle_rate: float,
    handles: bool,
    bind: str,
    advertise: str | None,
    port: int,
    as_json: bool,
) -> None:
    """Run a simulated network to sync from: a relay, a PLC directory, PDSes, a Jetstream."""
    # Imported here so that the other commands do not pay for it.
    from streams.simulator.server import Simulator

    last_port = port + pdses + relays + jetstreams + 1
    ports = f"ports {port}-{last_port}" if port else "free ports"
    if last_port > _LAST_PORT:
        raise click.ClickException(f"There are no {ports}: choose a lower --port.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        try:
            simulator = Simulator(
                seed,
                pdses=pdses,
                relays=relays,
                port=port,
                bind=bind,
                advertise=advertise,
                jetstreams=jetstreams,
                offline_hosts=offline_hosts,
                profiles="mixed" if mixed else "default",
                real_proportions=real_proportions,
            )
            # Before serving: a client that came early would take the network for empty.
            simulator.network.populate(repos, records, handles=handles)
            stack.enter_context(simulator)
        except OSError as error:
            raise click.ClickException(
                f"Cannot listen on {ports} of {bind} ({error.strerror}): change --port or --bind."
            ) from None
        gc.freeze()  # or each full collection would pause the streams to walk every tree
        for host in simulator.network.servers:
            host.request_limit = _LOGGED_REQUESTS
        chaos = simulator.traffic.chaos
        chaos.fault_rate, chaos.host_fault_rate = fault_rate, fault_rate / 10
        chaos.lifecycle_rate, chaos.hint_fault_rate = lifecycle_rate, fault_rate
        simulator.traffic.set_rate(rate)
        addresses = _addresses(simulator)
        if as_json:
            click.echo(json.dumps(addresses))
        else:
            click.echo(
                f"Simulating {repos:,} repos, {records:,} records and {rate:g} writes a second."
            )
            click.echo(_describe(addresses))
        while True:
            time.sleep(1)  # a signal that another thread catches is only handled when this wakes


def _addresses(simulator: "Simulator") -> dict[str, Any]:
    network = simulator.network
    app = ["--app", _APP, "--jetstream", network.jetstream.url]
    return {
        "relay": network.relay.url,
        "relays": [relay.url for relay in network.relays],
        "plc": network.plc.url,
        "resolver": network.resolver.url,
        "pdses": [pds.url for pds in network.pdses],
        "jetstream": network.jetstream.url,
        "jetstreams": [jetstream.url for jetstream in network.jetstreams],
        "control": simulator.control_url,
        "run": shlex.join(["standpipe", "run", "--full-network", *simulator.run_options()]),
        "run_app": shlex.join(["standpipe", "run", *app, *simulator.run_options()]),
    }


def _describe(addresses: dict[str, Any]) -> str:
    return f"""
  Relay     {" ".join(addresses["relays"])}
  PLC       {addresses["plc"]}
  Resolver  {addresses["resolver"]}
  PDSes     {" ".join(addresses["pdses"])}
  Jetstream {" ".join(addresses["jetstreams"])}
  Truth     {addresses["control"]}/truth

Sync it from another terminal, and stop it here with Ctrl-C:

  {addresses["run"]}

Or only its posts, as a small app would:

  {addresses["run_app"]}"""
