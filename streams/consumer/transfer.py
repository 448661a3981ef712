"""Reading and setting the places of consumer groups in `events`, without joining them."""

from collections.abc import Collection, Mapping

from aiokafka import TopicPartition, errors
from aiokafka.structs import OffsetAndMetadata

from streams.consumer.group import GroupBusy
from streams.consumer.offsets import CommittedOffset
from streams.runtime.errors import ConfigurationError
from streams.runtime.kafka import clients
from streams.settings import KafkaSettings


async def committed_by_group(settings: KafkaSettings) -> dict[str, dict[int, CommittedOffset]]:
    """Of the groups that the login may describe. `as_of` is 0 where another client committed."""
    topic, groups = settings.topic_prefix + "events", {}
    async with clients.admin(settings) as admin:
        for name in sorted({name for name, *_ in await admin.list_consumer_groups()}):
            try:
                found = await admin.list_consumer_group_offsets(name)
            except errors.GroupAuthorizationFailedError:
                raise _forbidden(name, "Describe") from None
            if offsets := {
                at.partition: CommittedOffset.restore(offset, metadata, now=0)
                for at, (offset, metadata) in found.items()
                if at.topic == topic and offset >= 0
            }:
                groups[name] = offsets
    return groups


async def with_members(settings: KafkaSettings, names: Collection[str]) -> list[str]:
    """Those of the groups in which some process is."""
    async with clients.admin(settings) as admin:
        known = {name for name, *_ in await admin.list_consumer_groups()}
        busy = []
        for name in sorted(known.intersection(names)):
            (response,) = await admin.describe_consumer_groups([name])
            if response.to_object()["groups"][0]["members"]:
                busy.append(name)
        return busy


async def set_offsets(
    settings: KafkaSettings, name: str, offsets: Mapping[int, int], as_of: float
) -> None:
    """Raises `GroupBusy`."""
    commits = {
        TopicPartition(settings.topic_prefix + "events", number): OffsetAndMetadata(
            offset, CommittedOffset(read=offset, as_of=as_of).model_dump_json() if as_of else ""
        )
        for number, offset in offsets.items()
    }
    async with clients.consumer(settings, group_id=name) as consumer:
        consumer.assign(list(commits))
        try:
            await consumer.commit(commits)
        except errors.CommitFailedError:
            raise group_busy(name) from None
        except errors.GroupAuthorizationFailedError:
            raise _forbidden(name, "Read") from None


def group_busy(name: str) -> GroupBusy:
    return GroupBusy(
        f"The group {name} has consumers running on the target's broker, and Kafka lets nobody "
        "else set its offsets: stop them for the move."
    )


def _forbidden(name: str, operation: str) -> ConfigurationError:
    return ConfigurationError(
        f"This login may not move the group {name}: grant it {operation} on that group."
    )
