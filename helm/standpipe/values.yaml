# See docs/deploy.md. Complete examples are in examples/.

fullnameOverride: ""

image:
  # Build the Dockerfile and push it where your nodes can pull it.
  repository: standpipe
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets

# What to sync. Only the hook reads this, so a change restarts no worker. The keys are app, did,
# dids_file, signal, full_network, index_only, collection, exclude, discovery, backfill and
# allow_narrowing.
scope: {}

# Any other setting, for every pod: `--host-concurrency 4` is `host_concurrency: 4`.
# `standpipe run --help-all` lists them.
settings:
  log_format: json
  # A pod that is back within this time keeps its partitions; a lost one is replaced after it.
  session_timeout: 30

kafka:
  brokers: [] # required: HOST:PORT of one or more
  topicPrefix: standpipe.
  # Counts by role, as in `repos: 16`. Once the topics exist, `standpipe move` changes them.
  partitions: {}
  replication: null # the broker's default
  minIsr: null # the broker's default
  tls:
    enabled: false
    caSecret: "" # a Secret with ca.crt, if the image does not trust the broker's authority
    clientSecret: "" # a Secret with tls.crt and tls.key, for mutual TLS
  sasl:
    mechanism: "" # PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512
    existingSecret: "" # a Secret with username and password

auth:
  # A Secret with admin-password and cluster-secret. Without one, both are generated at install.
  existingSecret: ""

grants:
  existingSecret: "" # a Secret with grants.yaml: logins for hosts that ask for one

# Each role also takes `settings` and `saslSecret` (a Kafka login of its own), and its own
# `nodeSelector`, `tolerations` and `affinity`. No CPU limit is set: a throttled worker holds its
# transactions open.
roles:
  firehose:
    replicas: 1
    resources:
      requests: {cpu: 100m, memory: 192Mi}
      limits: {memory: 512Mi}
    storage: 1Gi
  hosts:
    replicas: 1
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 2Gi}
    storage: 10Gi # the table, and the spool of exports
    settings:
      verifiers: 2 # a container sees every core of its node
    autoscaling: {enabled: false, maxReplicas: 4, backlogPerReplica: 10000}
  identity:
    replicas: 1
    resources:
      requests: {cpu: 100m, memory: 192Mi}
      limits: {memory: 512Mi}
    storage: 2Gi
    autoscaling: {enabled: false, maxReplicas: 2, backlogPerReplica: 10000}
  repos:
    replicas: 1
    resources:
      requests: {cpu: 400m, memory: 384Mi}
      limits: {memory: 1Gi}
    storage: 10Gi
    autoscaling: {enabled: false, maxReplicas: 4, backlogPerReplica: 10000}

gateway:
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}
  service:
    type: ClusterIP
    port: 2480
    annotations: {}

# The hook that applies topics and start-up settings before each install, upgrade and rollback.
apply:
  waitSeconds: 120 # for the broker
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

persistence:
  # Without volumes, a new pod restores its tables from Kafka.
  enabled: true
  storageClass: "" # the cluster's default

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1 # of each role

# The pods of a role are spread over these, so that a standby does not fail with its owner.
spread:
  topologyKeys: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  whenUnsatisfiable: ScheduleAnyway

networkPolicy:
  enabled: true
  # Who may reach the gateway, as NetworkPolicy peers. Add your ingress controller.
  gatewayFrom:
    - podSelector: {}
  # Who may scrape metrics.
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  # The brokers, as peers. Naming them also restricts egress: to them, DNS, the release's own pods
  # and, for all but `repos`, public addresses.
  kafkaTo: []
  extraEgress: [] # rules for a private relay, PDS or webhook

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# For roles.*.autoscaling, which needs KEDA and the ServiceMonitor.
keda:
  prometheusUrl: ""

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}

# For every pod.
serviceAccountName: ""
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
