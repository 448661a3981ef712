"""Does the I/O of `firehose` by hand, against the simulator's pure network."""

from streams.firehose import connections
from streams.firehose.connections import End, Ending
from streams.firehose.frames import on_frames
from streams.firehose.sources import all_sources, due_dial
from streams.net.grants import Grants
from tests.identity.driver import as_outcome, outcome_of


class Follower:
    """Follows the sources of one partition. After a crash of it, clear `streams`."""

    def __init__(self, cluster, settings, net, grants=None, partition=0):
        self.cluster, self.settings, self.net = cluster, settings, net
        self.grants = grants or Grants(None)
        self.partition = partition
        self.streams = {}

    def poll(self, limit=None):
        """Dial what is due and read what has come. Returns whether anything happened."""
        table = self.cluster.table("firehose", partition=self.partition)
        hosts = [host for host, _ in all_sources(table)]
        dials = [due_dial(table, host, self.cluster.now, self.grants) for host in hosts]
        for dial in filter(None, dials):
            self._dial(dial)
        read = [self._read(host, limit) for host in list(self.streams)]
        return any(dials) or any(read)

    def pong(self):
        for dial, _ in self.streams.values():
            self._submit(lambda step, dial=dial: connections.on_quiet(step, dial))

    def _submit(self, work):
        return self.cluster.submit("firehose", work, partition=self.partition)

    def _call(self, handler, *arguments):
        return self._submit(lambda step: handler(step, self.settings, *arguments))

    def _dial(self, dial):
        kind = dial.kind
        if kind == "unknown":
            described = outcome_of(self.net, connections.describe_url(dial.host))
            kind = connections.kind_of(described)
            if kind == "unknown":
                self._call(connections.on_failed, dial, described)
                return
        grant = self.grants.authorization(dial.host)
        stream = self.net.subscribe(dial.host, dial.cursor, grant and {"authorization": grant})
        if stream.refusal:
            self._call(connections.on_failed, dial, as_outcome(dial.url, stream.refusal))
        else:
            self._call(connections.on_connected, dial, kind)
            self.streams[dial.host] = dial, stream

    def _read(self, host, limit):
        dial, stream = self.streams[host]
        if frames := stream.read(limit):
            if not self._call(on_frames, dial, frames):
                del self.streams[host]
            return True
        if stream.closed:
            self._call(connections.on_closed, dial, Ending(End.CLOSED, "the connection closed"))
            del self.streams[host]
        return stream.closed
