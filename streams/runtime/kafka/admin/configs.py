"""Reading and changing topics' settings. Topic names here are whole, prefix included."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.admin import AlterConfigsResponse_v0
from aiokafka.protocol.api import Request, RequestStruct
from aiokafka.protocol.types import Array, Boolean, Int8, Schema, String

from streams.runtime.errors import TopicsUnfit

_SET_ON_TOPIC = 1  # the source of a setting that is not inherited from the broker
_SET = 0  # the operation of IncrementalAlterConfigs


class TopicConfig(NamedTuple):
    in_force: dict[str, str]
    own: dict[str, str]  # those that are not inherited from the broker


class Rejection(NamedTuple):
    """A broker's error for one topic."""

    code: int
    message: str | None

    @property
    def cause(self) -> str:
        error = errors.for_code(self.code)
        return " ".join((self.message or error.message or error.__name__).split()).rstrip(".")

    @property
    def forbidden(self) -> bool:
        return self.code in (
            errors.TopicAuthorizationFailedError.errno,
            errors.ClusterAuthorizationFailedError.errno,
        )

    def error(self, what: str) -> TopicsUnfit:
        if self.forbidden:
            return TopicForbidden(
                f"This login may not {what}: grant what `standpipe topics acls` lists."
            )
        return TopicsUnfit(f"Kafka refused to {what}: {self.cause}.")


class TopicForbidden(TopicsUnfit):
    """The login lacks a right on a topic."""


async def describe(admin: AIOKafkaAdminClient, topics: Iterable[str]) -> dict[str, TopicConfig]:
    """A topic that the broker asked has not heard of is left out. Raises `TopicForbidden`."""
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    found = {}
    for response in await admin.describe_configs(resources) if resources else ():
        for code, message, _, topic, entries in response.resources:
            if code == errors.UnknownTopicOrPartitionError.errno:
                continue
            if code:
                raise Rejection(code, message).error(f"read the settings of {topic}")
            valued = [entry for entry in entries if entry[1] is not None]
            found[topic] = TopicConfig(
                {entry[0]: entry[1] for entry in valued},
                {entry[0]: entry[1] for entry in valued if entry[3] == _SET_ON_TOPIC},
            )
    return found


async def describe_broker(admin: AIOKafkaAdminClient, node: int) -> dict[str, str]:
    """A broker's settings, or none: few logins may read them, and managed services hide most."""
    try:
        (response,) = await admin.describe_configs(
            [ConfigResource(ConfigResourceType.BROKER, str(node))]
        )
    except errors.KafkaError:
        return {}
    entries = (entry for *_, listed in response.resources for entry in listed)
    return {entry[0]: entry[1] for entry in entries if entry[1] is not None}


class _IncrementalAlterV0(RequestStruct):  # type: ignore[misc]
    API_KEY = 44
    API_VERSION = 0
    RESPONSE_TYPE = AlterConfigsResponse_v0  # which has the same fields
    SCHEMA = Schema(
        (
            "resources",
            Array(
                ("resource_type", Int8),
                ("resource_name", String()),
                ("configs", Array(("name", String()), ("operation", Int8), ("value", String()))),
            ),
        ),
        ("validate_only", Boolean),
    )


class IncrementalAlterConfigsRequest(Request[_IncrementalAlterV0]):  # type: ignore[misc]
    """aiokafka has only AlterConfigs, which restates `cleanup.policy`; MSK Serverless refuses."""

    API_KEY = 44

    def __init__(self, changes: Mapping[str, Mapping[str, str]], validate_only: bool) -> None:
        resources = [
            (ConfigResourceType.TOPIC, topic, [(name, _SET, value) for name, value in each.items()])
            for topic, each in changes.items()
        ]
        self._fields = resources, validate_only

    def build(self, request_struct_class: type[_IncrementalAlterV0]) -> _IncrementalAlterV0:
        return request_struct_class(*self._fields)


async def alter(
    admin: AIOKafkaAdminClient, changes: Mapping[str, Mapping[str, str]], validate_only: bool
) -> dict[str, Rejection]:
    """Set some settings of each topic and leave its others. Returns the topics that refused."""
    response = await admin._send_request(IncrementalAlterConfigsRequest(changes, validate_only))
    return {topic: Rejection(code, text) for code, text, _, topic in response.resources if code}
