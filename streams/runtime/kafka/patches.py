"""Every patch of aiokafka or Faust, and every private name of theirs that we use, with the reason.

Only `runtime/kafka/` and `runtime/group/` may have any. `test_patches.py` holds this list to our
code and to the libraries. Importing this module makes the first patch and no other, since a user's
program imports it too.

kafka/patches.py
    PartitionRecords._contains_abort_marker: raises for ever on a marker that compaction emptied.
kafka/clients.py
    AIOKafkaConsumer._fetcher, Fetcher._records: our own consumers return the lighter `Record`.
    AIOKafkaConsumer._client: metadata and raw requests, on the consumer's connections.
    AIOKafkaConsumer._coordinator: `committed` gives an offset without its metadata.
    AIOKafkaProducer._sender: `stop` waits for ever for a broker that is away.
    AIOKafkaAdminClient._send_request, AIOKafkaAdminClient._client: a dead broker stays listed.
kafka/admin/survey.py
    Request._CLASSES: the versions of a request that aiokafka can send.
kafka/fencing.py
    AIOKafkaClient._get_conn, AIOKafkaClient._get_conn_lock, AIOKafkaClient._conns,
    AIOKafkaClient._metadata_update: our own clients do not wait for a broker that is fenced.
kafka/fetched.py
    FetchResult._partition_records, FetchResult._update_position, PartitionRecords._records,
    PartitionRecords._isolation_level, PartitionRecords._aborted_producers,
    PartitionRecords._consume_aborted_up_to: a fetch is unpacked by the batch, not by the record.
kafka/fetcher.py
    PartitionRecords._records_iterator, PartitionRecords._consumer_record: drops aborted records,
    without a call for each record.
kafka/login/sessions.py
    AIOKafkaConnection._do_sasl_handshake: with SASL, connections are of a subclass that repeats it.
kafka/partition_logs.py
    AIOKafkaConsumer._client: raw requests for ends and for single fetches.
    PartitionRecords._records_iterator: as in the fetcher.
kafka/writing/batches.py
    BatchBuilder._builder, BatchBuilder._relative_offset: the Python wrapper triples the cost.
kafka/writing/producer.py
    AIOKafkaProducer._message_accumulator, MessageAccumulator.reenqueue: drop what is unsent.
group/membership.py
    AIOKafkaConsumerThread._create_worker_consumer, AIOKafkaConsumerThread._consumer,
    AIOKafkaConsumerThread._ensure_consumer: the thread's consumer has our assignor and login.
    AIOKafkaConsumerThread._keepalive2: it need not wake a loop that other roles keep awake.
    Fetcher._fetch_task: that consumer only keeps the membership, so it must not fetch.
    AIOKafkaConsumer._subscription, GroupCoordinator._rejoin_needed_fut: is a rebalance under way?
    GroupCoordinator._do_heartbeat: when did the group last confirm our assignment?
    GroupCoordinator._coordination_task: has the coordinator given up?
group/faust_app.py
    App._new_transport, Consumer._new_consumer_thread, Consumer._thread: the thread is `Membership`.
    App._create_directories: the state directory makes its own.
    App._fetcher, TableManager._update_channels: events flow without Faust's table recovery.
    Conductor._tp_to_callback, Consumer._read_offset: a batch fetched again must reach its agent.
    Table._new_store, SerializedStore._get, SerializedStore._contains, SerializedStore._size,
    SerializedStore._iteritems, SerializedStore._iterkeys, SerializedStore._itervalues,
    SerializedStore._set, SerializedStore._del, SerializedStore._clear: the table shows our stores.
"""

from typing import Any

from aiokafka.codec import lz4_encode
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.producer import sender
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord


def _is_abort_marker(_records: PartitionRecords, batch: Any) -> bool:
    marker = next(batch, None)
    return marker is not None and bool(ControlRecord.parse(marker.key) == ABORT_MARKER)


PartitionRecords._contains_abort_marker = _is_abort_marker


def tune_producers() -> None:
    """Set what aiokafka has no option for. It holds for the whole process: call it only in ours."""
    # The default, 9, is lz4's slow, high-compression mode.
    lz4_encode.__defaults__ = (0,)
    # A transaction that closely follows another is told to try again; aiokafka would wait 20 ms.
    sender.BACKOFF_OVERRIDE = 0.004
