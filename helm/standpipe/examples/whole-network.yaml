# Every record of every repo, with a standby for each table, on a secured three-broker cluster.
# It goes on when a node dies: every role has two pods or more, which may not all share a node.
image:
  repository: registry.example.com/standpipe

scope:
  full_network: true

settings:
  contact: ops@example.com
  plc_export: true
  max_pending: 20000
  resume_pending: 10000

# Each of the three brokers needs about 4.4 TB, of which 0.16 TB is a day of `frames`.
kafka:
  brokers: [kafka-bootstrap.kafka:9093]
  partitions: {hosts: 16, identity: 4, repos: 32}
  replication: 3
  minIsr: 2
  tls:
    enabled: true
    caSecret: kafka-ca
  sasl:
    mechanism: SCRAM-SHA-512
    existingSecret: standpipe-kafka

auth:
  existingSecret: standpipe-auth

roles:
  firehose:
    replicas: 2
    resources:
      requests: {cpu: 500m}
  hosts:
    replicas: 4
    resources:
      requests: {cpu: 2, memory: 2Gi}
      limits: {memory: 4Gi}
    storage: 20Gi
    autoscaling: {enabled: true, maxReplicas: 8, backlogPerReplica: 2500}
  identity:
    replicas: 2
    resources:
      requests: {cpu: 500m, memory: 1Gi}
      limits: {memory: 2Gi}
    storage: 60Gi
    settings:
      table_cache_bytes: 512MiB
    autoscaling: {enabled: true, maxReplicas: 4, backlogPerReplica: 2500}
  repos:
    replicas: 8
    resources:
      requests: {cpu: 1, memory: 2Gi}
      limits: {memory: 4Gi}
    storage: 300Gi
    settings:
      table_cache_bytes: 1GiB
    autoscaling: {enabled: true, maxReplicas: 16}

gateway:
  replicas: 2

spread:
  required: [kubernetes.io/hostname]

networkPolicy:
  gatewayFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: ingress}
  kafkaTo:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kafka}

ingress:
  enabled: true
  host: standpipe.example.com
  tlsSecret: standpipe-tls

serviceMonitor:
  enabled: true
prometheusRule:
  enabled: true
dashboard:
  enabled: true
keda:
  prometheusUrl: http://prometheus-operated.monitoring:9090
