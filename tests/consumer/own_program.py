"""A user's program with aiokafka clients of its own. It prints what Standpipe changed for them."""

import asyncio
import inspect
import json
import sys
from importlib import import_module

import aiokafka
import aiokafka.admin


def snapshot():
    """Every global, class attribute and default argument of aiokafka."""
    found = {}
    for module in [each for name, each in sys.modules.items() if name.startswith("aiokafka")]:
        owners = {module.__name__: module} | {
            each.__name__: each
            for each in vars(module).values()
            if inspect.isclass(each) and each.__module__ == module.__name__
        }
        for label, owner in owners.items():
            for name, value in vars(owner).items():
                found[f"{label}.{name}"] = id(value), id(getattr(value, "__defaults__", None))
    return found


async def main(module, broker, prefix):
    before = snapshot()
    imported = import_module(module)
    events = None
    if module == "streams.client":
        options = {"group": prefix + "app", "topic_prefix": prefix, "follow": False}
        async with imported.subscribe(broker, **options) as subscription:
            events = [event.rkey async for event in subscription]
    async with aiokafka.AIOKafkaConsumer(
        prefix + "events",
        bootstrap_servers=broker,
        auto_offset_reset="earliest",
        key_deserializer=bytes.decode,
        value_deserializer=json.loads,
    ) as consumer:
        record = await consumer.getone()
    after = snapshot()
    del before["AIOKafkaProducer._PRODUCER_CLIENT_ID_SEQUENCE"]  # counts the producers made
    return {
        "events": events,
        "record": [type(record).__name__, record.key, record.value],
        "changed": [name for name in before if before[name] != after[name]],
        "loaded": sorted({name.partition(".")[0] for name in sys.modules}),
    }


if __name__ == "__main__":
    json.dump(asyncio.run(main(*sys.argv[1:])), sys.stdout)
