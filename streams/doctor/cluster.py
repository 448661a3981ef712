"""Checks of a Kafka cluster that is running."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence

from streams.doctor.findings import Diagnosis, failure, from_sentence, ok, warning
from streams.runtime.errors import ConfigurationError, LoginRefused, TopicsUnfit
from streams.runtime.kafka import acls, provision
from streams.runtime.kafka.admin.configs import TopicForbidden
from streams.runtime.kafka.admin.negotiation import some
from streams.runtime.kafka.admin.replicas import REPLICAS
from streams.runtime.kafka.admin.survey import ClusterSurvey, open_survey
from streams.runtime.kafka.admin.tombstones import life_in_force
from streams.runtime.kafka.clients import KAFKA_ERRORS
from streams.runtime.kafka.topics import GROUPS_TOPIC, declared
from streams.runtime.kafka.writing.producer import TIMEOUT, CommitFailed, open_transactional
from streams.settings import Settings

# A coordinator may wait twice this long for a frozen broker to take a transaction's marker.
_BROKERS_TIMEOUT_MS = 8000
TRANSACTION_WAIT = 20
_COORDINATORS_TOPICS = ("__transaction_state", "__consumer_offsets")
_GRANT = "Grant what `standpipe topics acls` lists."


async def check(settings: Settings, principals: Sequence[str]) -> list[Diagnosis]:
    """For a process that acts as these of `acls.PRINCIPALS`."""
    found = []
    try:
        async with open_survey(settings) as survey:
            async for diagnosis in _checks(survey, settings, principals):
                found.append(diagnosis)
    except ConfigurationError as error:
        name = "login" if isinstance(error, LoginRefused) else "broker"
        found.append(from_sentence(name, "failure", error, "Check --broker, and the broker's log."))
    except KAFKA_ERRORS as error:
        message = f"The broker at {settings.broker} stopped answering ({error!r})."
        found.append(failure("broker", message, "Check the broker's log, and try again."))
    except NotImplementedError:
        found.append(_too_different(["Metadata"]))
    return found


async def _checks(
    survey: ClusterSurvey, settings: Settings, principals: Sequence[str]
) -> AsyncIterator[Diagnosis]:
    yield ok("login", _login(settings))
    if silent := await survey.unreachable():
        yield failure(
            "broker",
            f"The cluster sends its clients to {', '.join(silent)}, where no broker answers.",
            "Make that reachable from here, or correct the brokers' advertised.listeners.",
        )
        return
    release, lacking = await survey.protocol()
    if lacking or not release:
        yield _too_different(lacking)
        return
    redpanda, count = await survey.is_redpanda(), len(survey.addresses)
    kind = "Redpanda" if redpanda else f"the protocol of Kafka {release} or later"
    yield ok("broker", f"{count} broker{'s' * (count > 1)} at {settings.broker}, with {kind}.")

    rights = await _rights(survey, settings, principals)
    yield rights
    config = await survey.broker_config()
    for diagnosis in broker_settings(config, settings, count):
        yield diagnosis
    if rights.severity != "failure":
        if principals[-1] != "database":  # whose transactions are the database's
            yield await _transactions(settings, principals[-1], config, count)
        async for diagnosis in _topics(settings, principals):
            yield diagnosis
    async for diagnosis in _replication(survey, settings):
        yield diagnosis
    if "gateway" in principals and rights.severity == "ok":
        yield await _offsets(settings, survey, config, redpanda)


def _login(settings: Settings) -> str:
    if settings.sasl_mechanism:
        return f"The broker took the {settings.sasl_mechanism} login."
    if settings.broker_cert_file:
        return "The broker took the client certificate."
    return "The broker asks for no login."


def _too_different(lacking: list[str]) -> Diagnosis:
    what = f"takes no {', '.join(lacking)} request that Standpipe can send"
    return failure(
        "broker",
        f"The broker {what if lacking else 'is older than Kafka 2.4'}.",
        "Use Kafka 3.9 or later, Redpanda 25.2 or later, or a service with their transactions.",
    )


async def _rights(
    survey: ClusterSurvey, settings: Settings, principals: Sequence[str]
) -> Diagnosis:
    prefix = settings.topic_prefix
    wanted = {
        (acl._replace(operations=()), operation): None
        for principal in principals
        for acl in acls.acls(principal, prefix)
        for operation in acl.operations
    }
    needed: list[str] = []
    helpful: list[str] = []
    for acl, operation in wanted:
        if not await survey.allows(acl, operation):
            optional = (
                (operation == "DescribeConfigs" and "admin" not in principals)
                or (acl.resource == "group" and operation == "Describe")
                or acl.name == prefix + GROUPS_TOPIC
            )
            right = f"{operation} on {acl.resource} {acl.name}{'*' * acl.prefixed}"
            (helpful if optional else needed).append(right)
    if needed:
        more = f", and {len(needed) + len(helpful) - 4} more" if needed[4:] else ""
        return failure("rights", f"This login lacks {', '.join(needed[:4])}{more}.", _GRANT)
    if helpful:
        message = f"This login lacks {', '.join(helpful)}, so missed deletes can go unnoticed."
        return warning("rights", message, _GRANT)
    return ok("rights", f"This login has all {len(wanted)} that are needed.")


def broker_settings(
    config: Mapping[str, str], settings: Settings, brokers: int
) -> Iterator[Diagnosis]:
    """What is wrong with those of a broker's own settings that it shows."""
    least = int(config.get("group.min.session.timeout.ms", 0)) / 1000
    most = float(config.get("group.max.session.timeout.ms", math.inf)) / 1000
    if not least <= settings.session_timeout <= most:
        yield failure(
            "broker",
            f"The broker does not allow --session-timeout {settings.session_timeout:g}.",
            f"Give one between {least:g} and {most:g}.",
        )
    if config.get("log.cleaner.enable") == "false":
        yield warning(
            "broker",
            "The broker compacts nothing, so topics only grow and deleted records stay.",
            "Set log.cleaner.enable=true on the brokers.",
        )
    if brokers > 1 and (timeout := int(config.get("request.timeout.ms", 0))) > _BROKERS_TIMEOUT_MS:
        yield warning(
            "broker",
            f"A broker that freezes in a commit holds it up for {timeout / 1000:g} s or more.",
            f"Set request.timeout.ms={_BROKERS_TIMEOUT_MS} or less on the brokers.",
        )


async def _transactions(
    settings: Settings, principal: str, config: Mapping[str, str], brokers: int
) -> Diagnosis:
    """It takes a transactional id that no worker has, and writes nothing."""
    owner = "admin" if principal == "gateway" else principal
    copies = int(config.get("transaction.state.log.replication.factor", 0))
    remedy = (
        f"Start more brokers, or set transaction.state.log.replication.factor={brokers} (it is "
        f"{copies}), with transaction.state.log.min.isr and offsets.topic.replication.factor."
        if copies > brokers
        else "Check that the cluster has transactions on, enough brokers for the replicas of "
        f"__transaction_state, and a transaction.max.timeout.ms of {TIMEOUT * 1000} or more."
    )
    try:
        async with (
            asyncio.timeout(TRANSACTION_WAIT),
            open_transactional(settings, owner, "doctor"),
        ):
            return ok("transactions", "The broker gave a transactional producer its id.")
    except (CommitFailed, ConfigurationError, TimeoutError) as error:
        cause = error.__cause__ or error
        cause = cause.__cause__ or cause if isinstance(cause, ConfigurationError) else cause
        why = "no coordinator answered" if isinstance(cause, TimeoutError) else str(cause)
        return failure("transactions", f"No transaction can begin ({why}).", remedy)


async def _topics(settings: Settings, principals: Sequence[str]) -> AsyncIterator[Diagnosis]:
    applies, remedy = "admin" in principals, "Change the option, or have the broker allow it."
    try:
        if not applies:
            await provision.check(settings)
        plan = await provision.plan(settings)
    except TopicForbidden:
        yield ok("topics", "They exist. This login may not read their settings.")
        return
    except TopicsUnfit as error:
        yield from_sentence("topics", "failure", error, remedy)
        return
    if not plan.changes:
        yield ok("topics", "They exist, and need no change.")
    elif applies:
        new = sum(change.action == "create" for change in plan.changes)
        counts = f"make {new} and change {len(plan.changes) - new}"
        yield ok("topics", f"A start will {counts}, as `standpipe topics plan` shows.")
    else:
        differing = some([change.topic for change in plan.changes])
        message = f"{differing} would be changed by this release and these options."
        yield warning("topics", message, "See `standpipe topics plan`, and run `standpipe apply`.")
    for note in plan.notes:
        yield from_sentence("topics", "warning", note, remedy)


async def _replication(survey: ClusterSurvey, settings: Settings) -> AsyncIterator[Diagnosis]:
    """How replicas are doing. How many our topics should have is among the plan's notes."""
    ours = [settings.topic_prefix + name for name in declared().topics]
    topics = await survey.partitions([*ours, *_COORDINATORS_TOPICS])
    healthy, brokers = True, len(survey.addresses)
    if leaderless := [name for name, parts in topics.items() if not all(p.led for p in parts)]:
        healthy = False
        yield failure(
            "replication",
            f"{some(leaderless)} cannot be reached.",
            "Start the brokers that are down.",
        )
    if short := [
        name for name, parts in topics.items() if any(p.in_sync < p.replicas for p in parts)
    ]:
        healthy = False
        yield warning(
            "replication",
            f"Some replicas of {some(short)} are not in sync.",
            "Start the brokers that are down, or wait for them to catch up.",
        )
    for name in _COORDINATORS_TOPICS:
        if any(each.replicas < REPLICAS <= brokers for each in topics.get(name, ())):
            healthy = False
            yield warning(
                "replication",
                f"Kafka's own {name} has fewer than {REPLICAS} replicas, so losing one broker can "
                "stop Standpipe.",
                "Add replicas with kafka-reassign-partitions.sh.",
            )
    if healthy:
        alone = "With one broker there is one copy of everything, so back it up."
        yield ok("replication", "Every replica is in sync." if brokers > 1 else alone)


async def _offsets(
    settings: Settings, survey: ClusterSurvey, config: Mapping[str, str], redpanda: bool
) -> Diagnosis:
    """Only clients other than ours depend on how long a group's offsets are kept."""
    name = "group_offset_retention_sec" if redpanda else "offsets.retention.minutes"
    others = "`streams.client`, /channel and the webhook do not depend on that"
    if not await survey.partitions([settings.topic_prefix + "events"]):
        life = float((declared().topics["events"].config())["delete.retention.ms"]) / 1000
    else:
        life = await life_in_force(settings, "events")
    if name not in config:
        return ok("offsets", f"The broker does not show {name}, a week by default; {others}.")
    kept = int(config[name]) * 60
    if kept > life or life == math.inf:
        return ok("offsets", f"A group's offsets are kept for {kept / 86400:g} days.")
    return warning(
        "offsets",
        f"A group's offsets expire after {kept / 86400:g} days, and deletes are kept for "
        f"{life / 86400:g}; {others}.",
        f"Raise {name}, or have other consumers empty their copy when they find no offsets.",
    )
