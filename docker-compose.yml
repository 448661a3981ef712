# docker compose up                              syncs a simulated network
# docker compose --env-file compose/live.env up  syncs the real one
#
# On 127.0.0.1: the gateway on 2480, its public port on 2482, Kafka on 19092, PostgreSQL on 15432,
# Prometheus on 9090 and Grafana on 3000.
name: standpipe

x-standpipe: &standpipe
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  init: true

x-settings: &settings
  STANDPIPE_BROKER: redpanda:9092
  STANDPIPE_CLUSTER_SECRET: ${CLUSTER_SECRET:-standpipe}

x-database: &database
  STANDPIPE_DATABASE: postgresql://standpipe:${DATABASE_PASSWORD:-standpipe}@postgres:5432/standpipe

x-worker: &worker
  <<: *standpipe
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    apply: {condition: service_completed_successfully}
  env_file: ${SETTINGS_FILE:-compose/simulator.env}
  environment:
    <<: *settings
    STANDPIPE_WORKER_BIND: 0.0.0.0:2481
  # Unnamed, so that each container has its own under `--scale repos=3`.
  volumes: [/data]
  healthcheck: &healthcheck
    test: [CMD, python, -c, &probe "import sys, urllib.request as r; r.urlopen(sys.argv[1])", "http://127.0.0.1:2481/ready"]
    interval: 15s
    timeout: 10s
    start_period: 2m

services:
  redpanda:
    image: redpandadata/redpanda:v25.3.11
    restart: unless-stopped
    command:
      - redpanda
      - start
      - --smp=1
      - --memory=1G
      - --reserve-memory=0M
      - --overprovisioned
      - --check=false
      - --kafka-addr=inside://0.0.0.0:9092,outside://0.0.0.0:19092
      - --advertise-kafka-addr=inside://redpanda:9092,outside://127.0.0.1:19092
      - --set
      - redpanda.auto_create_topics_enabled=false
    ports: ["127.0.0.1:19092:19092"]
    volumes: [redpanda:/var/lib/redpanda/data]
    healthcheck:
      test: [CMD, rpk, cluster, health, --exit-when-healthy]
      interval: 5s
      timeout: 10s
      start_period: 1m

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: standpipe
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:-standpipe}
    ports: ["127.0.0.1:15432:5432"]
    volumes: [postgres:/var/lib/postgresql/data]
    shm_size: 256m
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=standpipe]
      interval: 5s
      start_period: 1m

  simulator:
    <<: *standpipe
    scale: ${SIMULATORS:-1}
    restart: unless-stopped
    command: [simulate, --bind, 0.0.0.0, --advertise, simulator, --port, "4000"]

  apply:
    <<: *standpipe
    command: [apply, --wait, "60"]
    depends_on:
      redpanda: {condition: service_healthy}
    env_file: ${SETTINGS_FILE:-compose/simulator.env}
    environment: *settings

  firehose:
    <<: *worker
    command: [worker, firehose, --wait, "60"]

  hosts:
    <<: *worker
    command: [worker, hosts, --wait, "60"]

  identity:
    <<: *worker
    command: [worker, identity, --wait, "60"]

  repos:
    <<: *worker
    command: [worker, repos, --wait, "60"]

  database:
    <<: *worker
    command: [worker, database, --wait, "60"]
    depends_on:
      apply: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
    environment:
      <<: [*settings, *database]
      STANDPIPE_WORKER_BIND: 0.0.0.0:2481
      STANDPIPE_LEXICONS: ${LEXICONS:+/lexicons}
    # Compose has no optional mount: without $LEXICONS, nothing reads the folder that stands in.
    volumes:
      - {type: bind, source: "${LEXICONS:-./compose}", target: /lexicons, read_only: true}

  gateway:
    <<: *worker
    command: [worker, gateway]
    environment:
      <<: [*settings, *database]
      STANDPIPE_BIND: 0.0.0.0:2480
      STANDPIPE_PUBLIC_BIND: 0.0.0.0:2482
      STANDPIPE_ADMIN_PASSWORD: ${ADMIN_PASSWORD:-standpipe}
    ports: ["127.0.0.1:2480:2480", "127.0.0.1:2482:2482"]
    volumes: []
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, *probe, "http://127.0.0.1:2480/health"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./helm/standpipe/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_ADMIN_PASSWORD: ${ADMIN_PASSWORD:-standpipe}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/standpipe.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./compose/grafana/datasources.yml:/etc/grafana/provisioning/datasources/standpipe.yml:ro
      - ./compose/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/standpipe.yml:ro
      - ./helm/standpipe/files/dashboard.json:/etc/grafana/dashboards/standpipe.json:ro

volumes:
  redpanda:
  postgres:
  prometheus:
