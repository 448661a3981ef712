"""What a Jetstream answers: its two streams, and the dictionary of the newer."""

from collections.abc import Callable

import orjson

from streams.simulator.jetstream import events
from streams.simulator.jetstream.dictionaries import SUBSCRIBE_DICTIONARY, compressor, dictionary
from streams.simulator.jetstream.filters import EventFilter
from streams.simulator.jetstream.host import Jetstream
from streams.simulator.model.exchange import Answer, Request, XrpcError, whole_number
from streams.simulator.model.frame_log import LogEntry, Subscription

SUBSCRIBE = "/subscribe"
SUBSCRIBE_EVENTS = "/xrpc/network.bsky.jetstream.subscribeEvents"
GET_DICTIONARY = "/xrpc/network.bsky.jetstream.getZstdDictionary"

_FIRST_TIME_CURSOR = 10**15
_NORMAL_CLOSURE, _INVALID_DATA, _POLICY_VIOLATION = 1000, 1007, 1008


def streams(host: Jetstream) -> tuple[str, ...]:
    return (SUBSCRIBE,) if host.version == "legacy" else (SUBSCRIBE, SUBSCRIBE_EVENTS)


def get_dictionary(host: Jetstream, request: Request) -> Answer:
    if host.version == "legacy":
        raise XrpcError(404, "NotFound", "Not Found")
    current = str(host.dictionary_id)
    if request.params.get("id", current) != current:
        raise XrpcError(404, "DictionaryNotFound", f"current dictionary id is {current}")
    headers = {"content-type": "application/octet-stream", "x-zstd-dictionary-id": current}
    return Answer(200, headers, dictionary(host.dictionary_id))


def subscribe(host: Jetstream, request: Request) -> Subscription:
    host.expire(request.time)
    try:
        subscription = EventSubscription(host, request)
    except XrpcError as error:
        return Subscription(host.log, error.answer)
    except ValueError as error:
        if request.path == SUBSCRIBE_EVENTS:
            return Subscription(host.log, XrpcError(400, "InvalidRequest", str(error)).answer)
        plain = {"content-type": "text/plain; charset=utf-8"}
        return Subscription(host.log, Answer(400, plain, str(error).encode()))
    host.log.subscriptions.add(subscription)
    return subscription


class EventSubscription(Subscription):
    """One connection to either stream."""

    def __init__(self, host: Jetstream, request: Request) -> None:
        super().__init__(host.log)
        self._legacy = host.version == "legacy"
        self._xrpc = request.path == SUBSCRIBE_EVENTS
        number = self._dictionary_id(host, request)
        self._compress: Callable[[bytes], bytes] = compressor(number) if number else bytes
        self.text = not number
        self.deflate = not (self._legacy or self._xrpc or number)
        self.protocols = ("xrpc.v1.json",) if self._xrpc else ()
        self.filter = self._first_filter(request)
        self.waiting = request.params.get("requireHello") == "true"
        self._replays = self._seek(request)

    def _dictionary_id(self, host: Jetstream, request: Request) -> int | None:
        params, headers = request.params, request.headers
        embedded = params.get("compress") == "true" or "zstd" in headers.get("socket-encoding", "")
        if not self._xrpc:
            deflate = "permessage-deflate" in headers.get("sec-websocket-extensions", "")
            if embedded and deflate and not self._legacy:
                raise ValueError("choose one of zstd and permessage-deflate")
            return SUBSCRIBE_DICTIONARY if embedded else None
        if embedded:
            raise ValueError("this endpoint compresses with zstdDictionary=<id>")
        if "zstdDictionary" not in params:
            return None
        if not (number := whole_number(params["zstdDictionary"])):
            raise ValueError("zstdDictionary must be a positive integer")
        if number != host.dictionary_id:
            message = f"current dictionary id is {host.dictionary_id}"
            raise XrpcError(400, "UnknownZstdDictionary", message)
        return number

    def _first_filter(self, request: Request) -> EventFilter:
        size = whole_number(request.params.get("maxMessageSizeBytes", "")) or 0
        values = request.values
        if not self._xrpc:
            return EventFilter(values("wantedCollections"), values("wantedDids"), (), size)
        if old := request.params.keys() & {"wantedCollections", "wantedDids", "requireHello"}:
            raise ValueError(f"{min(old)} is a parameter of /subscribe")
        return EventFilter(values("collections"), values("dids"), values("kinds"), size)

    def _seek(self, request: Request) -> bool:
        """Go to the cursor, which is inclusive, and say whether that is in the past."""
        if "cursor" not in request.params:
            return False
        cursor, log = whole_number(request.params["cursor"]), self._log
        if cursor is None:
            raise ValueError(f"invalid cursor: {request.params['cursor']}")
        if self._legacy or cursor >= _FIRST_TIME_CURSOR:
            moment = cursor / 1e6
            if (skipped := log.count_before(moment)) == len(log.entries) and moment > request.time:
                return False
            self.position = log.entries[skipped - 1].seq if skipped else log.trimmed_to
            if self._xrpc and moment <= log.trimmed_at:
                message = f"the cursor is too old; starting at seq {self.position + 1}"
                notice = events.xrpc_message("info", {"name": "OutdatedCursor", "message": message})
                self.first_message = self._compress(orjson.dumps(notice))
            return True
        if self._xrpc and max(cursor, 1) <= log.trimmed_to:
            message = f"cursor {cursor} below lookback floor {log.trimmed_to + 1}"
            raise XrpcError(400, "CursorTooOld", message)
        self.position = min(cursor - 1, log.seq)
        return cursor <= log.seq

    def render(self, entry: LogEntry) -> bytes | None:
        event = orjson.loads(entry.frame.before)
        if not self.filter.wants(event) or (event["kind"] == "sync" and not self._xrpc):
            return None
        if event.get("damaged") and not self._legacy:
            return None  # only the legacy server checks no signature
        microseconds = round(entry.time * 1e6)
        message = orjson.dumps(
            events.xrpc_form(event, microseconds, entry.seq)
            if self._xrpc
            else events.subscribe_form(event, microseconds, None if self._legacy else entry.seq)
        )
        return None if 0 < self.filter.max_size < len(message) else self._compress(message)

    def send(self, text: str | bytes) -> None:
        with self._log.lock:
            if self._xrpc:
                self.end("unexpected data message", _POLICY_VIOLATION)
                return
            try:
                message = orjson.loads(text)
                if message.get("type") == "options_update":
                    self._update(message["payload"])
            except (orjson.JSONDecodeError, AttributeError, KeyError, TypeError):
                self.end("bad message", _NORMAL_CLOSURE if self._legacy else _INVALID_DATA)
            except ValueError as error:
                self.end(str(error), _NORMAL_CLOSURE if self._legacy else _POLICY_VIOLATION)

    def _update(self, options: dict[str, list[str]]) -> None:
        size = whole_number(str(options.get("maxMessageSizeBytes"))) or 0
        self.filter = EventFilter(
            options.get("wantedCollections") or (),
            options.get("wantedDids") or (),
            (),
            self.filter.max_size if self._legacy else size,
        )
        if self.waiting and not self._replays:
            self.position = self._log.seq
        self.waiting = False
        self.wake()
