"""Kafka's and the JVM's settings for a broker that shares a small machine with its clients."""

_MIB = 1024 * 1024

PROPERTIES = {
    "process.roles": "broker,controller",
    "auto.create.topics.enable": "false",
    # Room for the largest frame, also when it is wrapped in a dead letter.
    "message.max.bytes": str(16 * _MIB),
    # With no replica to recover from, every append is synced before it is acknowledged. That
    # includes transaction markers and the coordinators' topics; the metadata log always is.
    "log.flush.interval.messages": "1",
    # After kill -9 the broker cannot rejoin until its old session has expired.
    "broker.session.timeout.ms": "3000",
    "broker.heartbeat.interval.ms": "500",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    # A consumer's place must survive a laptop's long holiday.
    "offsets.retention.minutes": str(365 * 24 * 60),
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "share.coordinator.state.topic.num.partitions": "1",
    # Retention and compaction only touch closed segments, so small ones keep the disk small.
    "log.segment.bytes": str(128 * _MIB),
    "log.index.size.max.bytes": str(_MIB),
    "log.retention.check.interval.ms": "60000",
    # The cleaner allocates this at start; the default is 128 MiB.
    "log.cleaner.dedupe.buffer.size": str(16 * _MIB),
    # Otherwise an idle controller writes and syncs a record twice a second.
    "metadata.max.idle.interval.ms": "0",
    # A request to itself before each write, against clients that write outside their transaction.
    "transaction.partition.verification.enable": "false",
    "num.network.threads": "1",
    "num.io.threads": "8",  # they mostly wait for the disk, which syncs several writes at once
    "background.threads": "2",
    "group.coordinator.threads": "1",
    # Let the kernel size socket buffers; the default of 100 KB splits a fetch into many writes.
    "socket.send.buffer.bytes": "-1",
    "socket.receive.buffer.bytes": "-1",
}

# For little traffic. The size of the index files is not among these, because Kafka cannot open a
# segment whose index has outgrown it. They are sparse, so only their entries take up disk.
SMALL_PROPERTIES = {
    "num.io.threads": "2",
    "log.cleaner.dedupe.buffer.size": str(4 * _MIB),
    # Requests wait in the socket, and not in the heap, while these bytes are being handled.
    "queued.max.request.bytes": str(32 * _MIB),
    "socket.request.max.bytes": str(32 * _MIB),
    "offsets.load.buffer.size": str(_MIB // 4),
    "transaction.state.log.load.buffer.size": str(_MIB // 4),
    # Every transaction and commit adds to these, and an open segment is never compacted.
    "transaction.state.log.segment.bytes": str(_MIB),
    "offsets.topic.segment.bytes": str(_MIB),
    "broker.heartbeat.interval.ms": "2000",
    "broker.session.timeout.ms": "6000",
}

_SMALL_HEAP = [
    "-Xms24m",
    "-Xmn8m",
    # Stay close to what is in use, and give back at once what a burst took.
    "-XX:MinHeapFreeRatio=15",
    "-XX:MaxHeapFreeRatio=30",
    "-XX:-ShrinkHeapInSteps",
    # Otherwise the JVM looks for housekeeping every second. Not every release has these options.
    "-XX:+IgnoreUnrecognizedVMOptions",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:GuaranteedSafepointInterval=60000",
    # Otherwise each thread keeps a native copy of the largest message that it has handled.
    f"-Djdk.nio.maxCachedBufferSize={_MIB}",
]


def replication(nodes: int) -> dict[str, str]:
    """Up to three copies of everything, of which one may be missing."""
    copies = min(nodes, 3)
    in_sync = max(copies - 1, 1)
    return {
        "default.replication.factor": str(copies),
        "offsets.topic.replication.factor": str(copies),
        "transaction.state.log.replication.factor": str(copies),
        "share.coordinator.state.topic.replication.factor": str(copies),
        "min.insync.replicas": str(in_sync),
        "transaction.state.log.min.isr": str(in_sync),
        "share.coordinator.state.topic.min.isr": str(in_sync),
    }


def jvm_options(heap_mb: int, small: bool) -> list[str]:
    """A heap that starts small and grows only on demand, and no work that pays off late."""
    return [
        *(_SMALL_HEAP if small else ["-Xms64m", "-Xmn24m"]),
        f"-Xmx{heap_mb}m",
        "-XX:+UseSerialGC",
        # The optimizing compiler costs more CPU and memory than it wins back at these rates.
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
        "-XX:+ExitOnOutOfMemoryError",
        "-Djava.net.preferIPv4Stack=true",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # says when it serves
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSZ",
    ]
