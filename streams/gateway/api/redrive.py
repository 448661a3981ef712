"""Writing many messages back to their topics, in bounded memory."""

from collections import defaultdict

from streams.runtime.cluster.control import Control, Headers

_FLUSH_BYTES = 8 * 1024 * 1024
_OVERHEAD = 200  # about what a message costs to hold, beside its value


class Resender:
    """Order holds within each topic. Only after `flush` is everything in Kafka."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._waiting: dict[str, list[tuple[bytes | None, bytes, Headers]]] = defaultdict(list)
        self._size = 0

    async def send(self, topic: str, key: bytes | None, value: bytes, headers: Headers) -> None:
        self._waiting[topic].append((key, value, headers))
        self._size += len(value) + _OVERHEAD
        if self._size >= _FLUSH_BYTES:
            await self.flush()

    async def flush(self) -> None:
        for topic, messages in self._waiting.items():
            await self._control.produce(topic, messages)
        self._waiting.clear()
        self._size = 0
