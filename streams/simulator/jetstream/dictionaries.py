"""zstd dictionaries of the simulator's own, used as Jetstream uses its two."""

import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from random import Random

import orjson

from streams.simulator.data.cbor import record_json
from streams.simulator.data.identifiers import random_cid, random_did, tid
from streams.simulator.data.records import random_collection, random_record
from streams.simulator.jetstream import events

SUBSCRIBE_DICTIONARY = 1612007021
"""The id of the dictionary of `/subscribe`, which no server hands out: clients embed it."""

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_SAMPLES, _DICTIONARY_BYTES = 300, 8192


@cache
def dictionary(number: int) -> bytes:
    """A structured dictionary (RFC 8878, section 5) with this id. Each id has other content."""
    random, samples = Random(number), []
    form = events.subscribe_form if number == SUBSCRIBE_DICTIONARY else events.xrpc_form
    for seq in range(_SAMPLES):
        collection, moment = random_collection(random), random.randrange(1 << 50, 1 << 51)
        event = events.commit(
            random_did(random), tid(moment), "create", f"{collection}/{tid(moment)}"
        )
        record = record_json(random_record(random, collection, moment / 1e6))
        event["commit"] |= {"record": record, "cid": random_cid(random)}
        samples.append(orjson.dumps(form(event, moment, seq)))
    trained: bytes = import_module(_ZSTD).train_dict(samples, _DICTIONARY_BYTES).dict_content
    return trained[:4] + number.to_bytes(4, "little") + trained[8:]


def compressor(number: int) -> Callable[[bytes], bytes]:
    """Makes one whole zstd frame of each message."""
    zstd = import_module(_ZSTD)
    state = zstd.ZstdCompressor(zstd_dict=zstd.ZstdDict(dictionary(number)))
    return partial(state.compress, mode=zstd.ZstdCompressor.FLUSH_FRAME)
