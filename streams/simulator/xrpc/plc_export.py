"""The PLC directory's `/export` and `/export/stream`."""

from datetime import UTC, datetime
from itertools import islice

import orjson

from streams.simulator.data.identifiers import timestamp
from streams.simulator.model.accounts import AccountRegistry
from streams.simulator.model.exchange import Answer, Request, json_answer, whole_number
from streams.simulator.model.frame_log import Subscription
from streams.simulator.model.hosts import Host

EXPORT = "/export"
EXPORT_STREAM = "/export/stream"

_LARGEST_PAGE = 1000
_REPLAY_SECONDS = 7 * 86_400
_NORMAL_CLOSURE = 1000


def export(registry: AccountRegistry, host: Host, request: Request) -> Answer:
    """The operations after a sequence number or, in the older form, after a time."""
    count = whole_number(request.params.get("count", str(_LARGEST_PAGE)))
    if not count:
        return json_answer({"message": "Invalid count parameter"}, 400)
    count = min(count, _LARGEST_PAGE, host.page_limit)
    host.log.catch_up()
    after = request.params.get("after", "1970-01-01")
    if (seq := whole_number(after)) is not None:
        lines = [entry.frame.before for entry in host.log.after(seq, count)]
    else:
        try:
            moment = datetime.fromisoformat(after)
        except ValueError:
            return json_answer({"message": "Invalid after parameter"}, 400)
        start = timestamp(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
        operations = (orjson.loads(entry.frame.before) for entry in host.log.entries)
        lines = []
        for line in islice((each for each in operations if each["createdAt"] > start), count):
            del line["type"], line["seq"]
            lines.append(orjson.dumps(line | {"nullified": line["cid"] in registry.plc.nullified}))
    return Answer(200, {"content-type": "application/jsonlines"}, b"\n".join(lines))


def subscribe(host: Host, request: Request) -> Subscription:
    """A bad cursor ends the stream with the code of a clean close, and its name as the reason."""
    log = host.log
    log.catch_up()
    cursor = whole_number(request.params.get("cursor", str(log.seq)))
    if cursor is None:
        return Subscription(log, json_answer({"message": "Invalid cursor parameter"}, 400))
    subscription = Subscription(log)
    subscription.text, subscription.pings, subscription.position = True, False, cursor
    log.subscriptions.add(subscription)
    if cursor > log.seq:
        subscription.end("FutureCursor", _NORMAL_CLOSURE)
    elif any(entry.time < request.time - _REPLAY_SECONDS for entry in log.after(cursor, 1)):
        subscription.end("OutdatedCursor", _NORMAL_CLOSURE)
    return subscription
