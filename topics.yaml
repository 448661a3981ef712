# Every topic that Standpipe uses. Names are given without the deployment's prefix.
#
# Topics that feed one role share that role's partition count, and a message goes to the
# partition given by murmur2 of its key, as Java clients do. `--partitions ROLE=N` sets a
# count for a new deployment, and `standpipe move` copies a deployment to other counts.
format: 1

partitions:
  firehose: 1
  hosts: 4
  identity: 2
  repos: 4

# role:       whose partition count the topic takes; with none, it has one partition
# readers:    who consumes it
# writers:    who produces to it ("admin" is whatever applies settings or serves the admin API)
# retention:  how long messages are kept, for a topic that is not compacted
# max_bytes:  the most that one partition keeps, whatever its age
# compact:    `after` is how long the full log is kept, `within` the longest that a replaced value
#             waits for the cleaner, and `tombstones` how long a deletion stays visible
topics:
  events:
    role: repos
    key: a record's AT URI, an account's DID, or DID#synced; partitioned by DID
    message: one change of a record or account, as JSON; a tombstone follows each delete
    writers: [repos]
    readers: [repos, gateway, database]
    compact: {after: 72h, within: 7d, tombstones: 30d}

  dead-letters:
    key: the DID or source concerned
    message: an input that was refused, with the reason
    writers: [firehose, hosts, identity, repos]
    readers: [gateway]
    retention: 7d
    max_bytes: 2GB

  config:
    key: the name of a setting document, or deployment/ID
    message: the current configuration, and the settings of the last start; or a database's mark
    writers: [admin, database]
    readers: [gateway, database]
    compact: {after: 1h, within: 7d, tombstones: 1d}

  owners:
    key: ROLE/PARTITION, worker/ROLE/NAME or secret/ID
    message: a worker's address; or the secret that workers share when none is set
    writers: [firehose, hosts, identity, repos, database]
    readers: [firehose, hosts, identity, repos, gateway, database]
    compact: {after: 1h, within: 7d, tombstones: 1d}

  consumer-groups:
    key: GROUP/PARTITION
    message: the time up to which a group has seen every delete, kept beyond its offsets' life
    writers: [gateway]
    readers: [gateway]
    compact: {after: 0s, within: 7d, tombstones: 1d}

  frames:
    role: repos
    key: DID
    message: one subscribeRepos message as it was received; headers name its source
    writers: [firehose, admin]
    readers: [repos, gateway]
    retention: 24h
    # Real frames take 3.6 KB on disk, so 32 partitions hold a day of 500 a second.
    max_bytes: 6GB

  discovered:
    role: repos
    key: DID
    message: a repo that a listing named, or a bare DID from anyone
    writers: [hosts, repos, admin]
    readers: [repos, gateway]
    retention: 24h
    max_bytes: 2GB

  signals:
    role: repos
    key: DID
    message: the collections that a repo's PDS says it has
    writers: [hosts, admin]
    readers: [repos]
    retention: 24h

  heads:
    role: repos
    key: DID
    message: a repo's hosting status and latest commit, from its PDS
    writers: [hosts, admin]
    readers: [repos]
    retention: 24h

  retries:
    role: repos
    key: DID
    message: a job that failed, with the cause
    writers: [hosts, admin]
    readers: [repos]
    retention: 24h

  snapshots:
    role: repos
    key: DID
    message: one page of a verified export, as CBOR
    writers: [hosts, admin]
    readers: [repos]
    retention: 6h
    max_bytes: 4GB

  identities:
    role: repos
    key: DID
    message: a DID's signing key and PDS, or its verified handle
    writers: [identity, admin]
    readers: [repos]
    retention: 24h

  lookups:
    role: identity
    key: DID, or none for a batch of the PLC directory's operations
    message: a request to resolve a DID, or operations copied by --plc-export
    writers: [repos, identity, admin]
    readers: [identity]
    retention: 24h

  jobs:
    role: hosts
    key: host
    message: a request to describe, check or export a repo, or to withdraw one
    writers: [repos, hosts, admin]
    readers: [hosts]
    retention: 24h

  firehose-commands:
    role: firehose
    key: the source concerned, or none when sent to every partition
    message: a configuration or an order
    writers: [admin, firehose, repos]
    readers: [firehose]
    retention: 30d

  hosts-commands:
    role: hosts
    key: the host concerned, or none when sent to every partition
    message: a configuration or an order
    writers: [admin, firehose, hosts, identity, repos]
    readers: [hosts]
    retention: 30d

  identity-commands:
    role: identity
    key: none; sent to every partition
    message: a configuration, or news of the directory's throttle
    writers: [admin, identity]
    readers: [identity]
    retention: 30d

  repos-commands:
    role: repos
    key: the DID concerned, or none when sent to every partition
    message: a configuration or an order
    writers: [admin, firehose, hosts, identity, repos]
    readers: [repos]
    retention: 30d

  firehose-state-changelog:
    role: firehose
    key: a row's key
    message: stream cursors
    writers: [firehose]
    readers: [firehose]
    compact: &changelog {after: 0s, within: 24h, tombstones: 24h}

  hosts-state-changelog:
    role: hosts
    key: a row's key
    message: crawl cursors, throttles, refusals and job queues
    writers: [hosts]
    readers: [hosts]
    compact: *changelog

  identity-state-changelog:
    role: identity
    key: a row's key
    message: DID documents, verified handles and cool-downs
    writers: [identity]
    readers: [identity]
    compact: *changelog

  repos-state-changelog:
    role: repos
    key: a row's key
    message: sync state, retries, the resync queue, held commits and the indexes
    writers: [repos]
    readers: [repos]
    compact: *changelog
