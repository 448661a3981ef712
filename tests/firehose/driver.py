"""Does the I/O of `firehose` by hand, against the simulator's pure network."""

from streams.firehose import connections
from streams.firehose.connections import End, Ending
from streams.firehose.frames import on_frames
from streams.firehose.jetstream import connections as jetstream
from streams.firehose.jetstream import subscriptions
from streams.firehose.jetstream.hints import on_events
from streams.firehose.sources import all_sources, due_dial
from streams.net.grants import Grants
from streams.net.outcomes import Failure
from tests.identity.driver import as_outcome, outcome_of


class Follower:
    """Follows the sources or Jetstreams of one partition. After a crash of it, clear `streams`."""

    def __init__(self, cluster, settings, net, grants=None, partition=0):
        self.cluster, self.settings, self.net = cluster, settings, net
        self.grants = grants or Grants(None)
        self.partition = partition
        self.streams = {}

    @property
    def table(self):
        return self.cluster.table("firehose", partition=self.partition)

    def poll(self, limit=None):
        """Dial what is due and read what has come. Returns whether anything happened."""
        epochs = {host: source.epoch for host, source in all_sources(self.table)}
        for host, (attempt, stream) in list(self.streams.items()):
            if getattr(attempt, "dial", attempt).epoch != epochs.get(host):
                stream.close()
                del self.streams[host]
        dials = [due_dial(self.table, host, self.cluster.now, self.grants) for host in epochs]
        for dial in filter(None, dials):
            (self._dial_jetstream if dial.kind == "jetstream" else self._dial)(dial)
        read = [self._read(host, limit) for host in list(self.streams)]
        return any(dials) or any(read)

    def pong(self):
        for attempt, _ in self.streams.values():
            self._call(_handlers(attempt).on_quiet, attempt)

    def _call(self, handler, *arguments):
        return self.cluster.submit(
            "firehose",
            lambda step: handler(step, self.settings, *arguments),
            partition=self.partition,
        )

    def _subscribe(self, dial, url):
        grant = self.grants.authorization(dial.host)
        return self.net.subscribe(url, None, grant and {"authorization": grant})

    def _dial(self, dial):
        kind = dial.kind
        if kind == "unknown":
            described = outcome_of(self.net, connections.describe_url(dial.host))
            kind = connections.kind_of(described)
            if kind == "unknown":
                self._call(connections.on_failed, dial, described)
                return
        stream = self._subscribe(dial, dial.url)
        if stream.refusal:
            self._call(connections.on_failed, dial, as_outcome(dial.url, stream.refusal))
        else:
            self._call(connections.on_connected, dial, kind)
            self.streams[dial.host] = dial, stream

    def _dial_jetstream(self, dial):
        answer = outcome_of(self.net, subscriptions.dictionary_url(dial.host))
        if isinstance(answer, Failure) or answer.status == 429:
            self._call(jetstream.on_failed, dial, answer)
            return
        attempt = subscriptions.plan(self.table, dial, subscriptions.dictionary_in(answer))
        stream = self._subscribe(dial, attempt.url)
        if stream.refusal:
            self._call(jetstream.on_failed, attempt.dial, as_outcome(attempt.url, stream.refusal))
            return
        if attempt.hello:
            stream.send(attempt.hello)
        self._call(jetstream.on_connected, attempt)
        self.streams[dial.host] = attempt, stream

    def _read(self, host, limit):
        attempt, stream = self.streams[host]
        handlers = _handlers(attempt)
        if messages := stream.read(limit):
            if handlers is jetstream and attempt.dictionary:
                messages = [attempt.dictionary.unpack(message) for message in messages]
            if not self._call(on_events if handlers is jetstream else on_frames, attempt, messages):
                del self.streams[host]
            return True
        if stream.closed:
            self._call(handlers.on_closed, attempt, Ending(End.CLOSED, "the connection closed"))
            del self.streams[host]
        return stream.closed


def _handlers(attempt):
    return jetstream if isinstance(attempt, subscriptions.JetstreamDial) else connections
