"""A seeded, signed AT Protocol network that knows its own truth and injects faults.

`network.Network` is the pure model and `server.Simulator` puts it on sockets. Nothing here
imports the rest of `streams`, so the two cannot agree on a mistake.
"""
