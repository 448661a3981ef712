"""Public: importing this mends aiokafka for compacted transactional topics, such as `events`."""

import streams.runtime.kafka.patches  # noqa: F401
