# See docs/deploy.md. Complete examples are in examples/.

fullnameOverride: ""

image:
  # Build the Dockerfile and push it where your nodes can pull it.
  repository: standpipe
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets

# What to sync. Only the hook reads this, so a change restarts no worker. The keys are app, did,
# dids_file, signal, full_network, index_only, collection, where, exclude, discovery, backfill
# and allow_narrowing. `where` is a list of COLLECTION=EXPRESSION.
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
  replication: null # 3, where the cluster allows it
  minIsr: null # 2, where there are three replicas
  tls:
    enabled: false
    caSecret: "" # a Secret with ca.crt, if the image does not trust the broker's authority
    clientSecret: "" # a Secret with tls.crt and tls.key, for mutual TLS
  sasl:
    mechanism: "" # PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER
    existingSecret: "" # a Secret with username and password, or OAuth's client id and secret
    # The rest is for OAUTHBEARER.
    tokenUrl: "" # an OIDC token endpoint
    scope: ""
    # Has Kubernetes give each pod a token for this audience: for the broker, or with tokenUrl, for
    # that server in place of a secret.
    serviceAccountAudience: ""
    extensions: {} # such as Confluent Cloud's logicalCluster and identityPoolId
    awsRegion: "" # IAM on Amazon MSK, as the role of `serviceAccountName`

auth:
  # A Secret with admin-password and cluster-secret. Without one, both are generated at install.
  existingSecret: ""

grants:
  existingSecret: "" # a Secret with grants.yaml: logins for hosts that ask for one

# Each role also takes `settings` and `saslSecret` (a Kafka login of its own), and its own
# `nodeSelector`, `tolerations` and `affinity`. No CPU limit is set: a throttled worker holds its
# transactions open. A role with one replica stops when its node dies.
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
    autoscaling: {enabled: false, maxReplicas: 4, backlogPerReplica: 500}
  identity:
    replicas: 1
    resources:
      requests: {cpu: 100m, memory: 192Mi}
      limits: {memory: 512Mi}
    storage: 2Gi
    autoscaling: {enabled: false, maxReplicas: 2, backlogPerReplica: 500}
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

# The gateway's second port, which serves only what is public and read-only, with no password.
public:
  enabled: false
  service:
    type: ClusterIP
    port: 2482
    annotations: {}
  ingress:
    enabled: false
    className: ""
    host: ""
    tlsSecret: ""
    annotations: {}

# Keeps the records in PostgreSQL, from which the gateway answers queries. It also takes what a role
# does, but for `storage`.
database:
  existingSecret: "" # a Secret with the postgresql:// URL; without one there is no database
  secretKey: url
  lexiconsConfigMap: "" # a ConfigMap with a NAME.json for each lexicon
  replicas: 1 # at most one for each partition of `repos`
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  autoscaling: {enabled: false, maxReplicas: 4, backlogPerReplica: 100000}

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
  # Keys over which they must be spread: a pod waits rather than leave its role in one place.
  required: []

networkPolicy:
  enabled: true
  # Who may reach the gateway, as NetworkPolicy peers. Add your ingress controller.
  gatewayFrom:
    - podSelector: {}
  # Who may scrape metrics.
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  publicFrom: [] # who may reach the public port; empty is everyone
  # The brokers and any token server, as peers. Naming them also restricts egress: to them, DNS, the
  # release's own pods and, for all but `repos` and the database's writers, public addresses.
  kafkaTo: []
  databaseTo: [] # PostgreSQL, as peers; needed with kafkaTo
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

# For `autoscaling`, which needs KEDA and the ServiceMonitor.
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
