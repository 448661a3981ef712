"""Questions to a cluster that change nothing in it: what it is, and what a login may do there."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.protocol.admin import ApiVersionRequest, CreateTopicsRequest, DescribeConfigsRequest
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import (
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
)

from streams.runtime.kafka import clients
from streams.runtime.kafka.acls import Acl
from streams.runtime.kafka.admin import configs, redpanda
from streams.settings import KafkaSettings

_REQUESTS = (
    ProduceRequest,
    FetchRequest,
    OffsetRequest,
    OffsetCommitRequest,
    OffsetFetchRequest,
    JoinGroupRequest,
    InitProducerIdRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    CreateTopicsRequest,
    DescribeConfigsRequest,
    configs.IncrementalAlterConfigsRequest,
)
# A broker does not say its release. Each of these brought a version of the request with that key.
_RELEASES = {
    "4.1": (1, 18),
    "4.0": (0, 12),
    "3.9": (1, 17),
    "3.7": (1, 16),
    "3.5": (1, 15),
    "3.1": (1, 13),
    "2.7": (1, 12),
    "2.4": (19, 4),
}
_FORBIDDEN = {
    errors.TopicAuthorizationFailedError.errno,
    errors.GroupAuthorizationFailedError.errno,
    errors.ClusterAuthorizationFailedError.errno,
    errors.TransactionalIdAuthorizationFailed.errno,
}
# Rights are checked before anything else, so asking for what cannot exist shows them and no more.
_NO_PARTITION = 2**31 - 1
_NO_PRODUCER = 2**62
_DIAL_TIMEOUT = 5


class PartitionReplicas(NamedTuple):
    replicas: int
    in_sync: int
    led: bool


class ClusterSurvey:
    """Any call may raise one of `clients.KAFKA_ERRORS`. Topic names are whole."""

    def __init__(self, admin: AIOKafkaAdminClient, prefix: str) -> None:
        brokers = sorted(admin._client.cluster.brokers())
        self.addresses = {each.nodeId: f"{each.host}:{each.port}" for each in brokers}
        self._admin = admin
        self._prefix = prefix

    async def unreachable(self) -> list[str]:
        """The addresses that brokers advertise, and at which they do not answer."""

        async def answers(node: int) -> bool:
            try:
                return bool(await asyncio.wait_for(self._admin._client.ready(node), _DIAL_TIMEOUT))
            except TimeoutError:
                return False

        answered = await asyncio.gather(*map(answers, self.addresses))
        return [at for at, up in zip(self.addresses.values(), answered, strict=True) if not up]

    async def is_redpanda(self) -> bool:
        response = await self._admin._send_request(MetadataRequest([], False))
        return redpanda.is_redpanda(response.cluster_id)

    async def protocol(self) -> tuple[str | None, list[str]]:
        """The newest Kafka whose protocol it speaks, if 2.4 or later; and the requests it lacks."""
        response = await self._admin._send_request(ApiVersionRequest())
        spoken = {key: range(low, high + 1) for key, low, high in response.api_versions}
        releases = (
            release
            for release, (key, version) in _RELEASES.items()
            if max(spoken.get(key, ()), default=-1) >= version
        )
        lacking = [
            request.__name__.removesuffix("Request")
            for request in _REQUESTS
            if not any(e.API_VERSION in spoken.get(request.API_KEY, ()) for e in request._CLASSES)
        ]
        return next(releases, None), lacking

    async def broker_config(self) -> dict[str, str]:
        return await configs.describe_broker(self._admin, min(self.addresses))

    async def partitions(self, topics: Iterable[str]) -> dict[str, list[PartitionReplicas]]:
        """For those that exist and that the login may see."""
        response = await self._admin._send_request(MetadataRequest(list(topics), False))
        return {
            topic["topic"]: [
                PartitionReplicas(len(each["replicas"]), len(each["isr"]), each["leader"] >= 0)
                for each in topic["partitions"]
            ]
            for topic in response.to_object()["topics"]
            if topic["partitions"]
        }

    async def allows(self, acl: Acl, operation: str) -> bool:
        """A right on a prefix is tried with one name that has it."""
        if acl.resource == "topic":
            name = self._prefix + "events" if acl.prefixed else acl.name
            code = await self._on_topic(name, operation)
        elif acl.resource == "transactional-id":
            request = EndTxnRequest(acl.name + "doctor", _NO_PRODUCER, 0, False)
            code = (await self._admin._send_request(request)).error_code
        elif operation == "Read":
            code = (
                await self._admin._send_request(HeartbeatRequest(acl.name, 0, "doctor"))
            ).error_code
        else:
            request = OffsetFetchRequest(acl.name + "doctor", [])
            code = (await self._admin._send_request(request)).error_code
        return code not in _FORBIDDEN

    async def _on_topic(self, topic: str, operation: str) -> int:
        send = self._admin._send_request
        match operation:
            case "Describe":
                return int((await send(MetadataRequest([topic], False))).topics[0][0])
            case "Read":
                response = await send(FetchRequest(0, 0, 1, 0, [(topic, [(_NO_PARTITION, 0, 1)])]))
                return int(response.topics[0][1][0][1])
            case "Write":
                response = await send(
                    ProduceRequest(None, 1, 1000, [(topic, [(_NO_PARTITION, b"")])])
                )
                return int(response.topics[0][1][0][1])
            case "Create":
                response = await self._admin.create_topics(
                    [NewTopic(topic, 1, 1)], validate_only=True
                )
                return int(response.topic_errors[0][1])
            case "AlterConfigs":
                rejection = (await configs.alter(self._admin, {topic: {}}, True)).get(topic)
                return rejection.code if rejection else 0
        try:
            await configs.describe(self._admin, [topic])
        except configs.TopicForbidden:
            return int(errors.TopicAuthorizationFailedError.errno)
        return 0


@asynccontextmanager
async def open_survey(settings: KafkaSettings) -> AsyncIterator[ClusterSurvey]:
    """It has logged in, at least to the broker that was named."""
    async with clients.admin(settings) as admin:
        yield ClusterSurvey(admin, settings.topic_prefix)
