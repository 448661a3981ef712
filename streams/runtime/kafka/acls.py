"""The least that each part of Standpipe must be allowed, worked out from `topics.yaml`."""

from typing import Literal, NamedTuple

from streams.runtime.kafka.topics import declared

PRINCIPALS = ("firehose", "hosts", "identity", "repos", "gateway", "database", "admin")
_GATEWAY_GROUPS = ("channel", "webhook")
# What `verify`, `topics rebuild` and a change of configuration read, besides the gateway's topics.
_ADMIN_READS = {"repos-state-changelog", "snapshots", "heads", "retries", "identity-commands"}


class Acl(NamedTuple):
    resource: Literal["topic", "group", "transactional-id", "cluster"]
    name: str
    prefixed: bool
    operations: tuple[str, ...]


def acls(principal: str, prefix: str) -> list[Acl]:
    """What to grant a role, or `admin`: whatever applies topics and start-up settings."""
    declaration = declared()
    # The gateway serves the admin API, and the commands that need no gateway read what it reads.
    acts_as = {"gateway", "admin"} if principal in ("gateway", "admin") else {principal}
    manage = ("Create", "AlterConfigs") if principal == "admin" else ()
    granted = [Acl("topic", prefix, True, ("Describe", "DescribeConfigs", *manage))]
    for name, topic in declaration.topics.items():
        as_admin = principal == "admin" and name in _ADMIN_READS
        reads = ("Read",) if as_admin or acts_as & set(topic.readers) else ()
        writes = ("Write",) if acts_as & set(topic.writers) else ()
        if reads or writes:
            granted.append(Acl("topic", prefix + name, False, reads + writes))
    if principal in declaration.partitions:
        granted.append(Acl("group", prefix + principal, False, ("Read",)))
        granted.append(Acl("transactional-id", f"{prefix}{principal}-", True, ("Write",)))
    elif principal == "database":
        granted.append(Acl("group", prefix + principal, False, ("Read",)))
    else:
        granted += [Acl("group", prefix + name, False, ("Read",)) for name in _GATEWAY_GROUPS]
        granted.append(Acl("transactional-id", f"{prefix}admin", True, ("Write",)))
    granted.append(Acl("group", prefix, True, ("Describe",)))  # to see how far others are behind
    return granted
