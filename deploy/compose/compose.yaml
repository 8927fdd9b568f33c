# Kafka 4 behind kproxy, with traffic, Prometheus and Grafana: docker compose up --build
# Nothing asks for a login, so every port is published on 127.0.0.1 only.
name: kproxy

x-client: &client
  build: traffic
  init: true
  restart: unless-stopped
  # kproxy advertises 127.0.0.1, for clients on the host. This makes that address right here too.
  network_mode: service:kproxy
  depends_on:
    kafka: {condition: service_healthy}
    kproxy: {condition: service_started, restart: true}

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      CLUSTER_ID: a3Byb3h5LWV4YW1wbGUtMQ
      KAFKA_NODE_ID: 0
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 0@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # The traffic never ends, and must not fill the disk.
      KAFKA_LOG_RETENTION_BYTES: 67108864
      KAFKA_LOG_SEGMENT_BYTES: 16777216
    healthcheck:
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]
      interval: 2s
      retries: 60

  kproxy:
    build: ../..
    image: kproxy
    pull_policy: build
    ports:
      - 127.0.0.1:9190:9190 # status page and metrics
      - 127.0.0.1:9192:9192 # bootstrap
      - 127.0.0.1:9193:9193 # broker 0
    volumes:
      - ./kproxy:/etc/kproxy:ro # The folder, so that a file that an editor replaces is reloaded.
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 640m # at least what kproxy check asks for
    stop_grace_period: 10s

  # Large uncompressed batches, gzip, batches of one record, and a client that Kafka 4 would refuse.
  logs-producer:
    <<: *client
    environment: {RECORDS_PER_SECOND: 1000}
    command: -P -t logs -X client.id=logs-producer -X linger.ms=200
  orders-producer:
    <<: *client
    environment: {RECORDS_PER_SECOND: 300}
    command: -P -t orders -X client.id=orders-producer -X linger.ms=200 -z gzip
  clicks-producer:
    <<: *client
    command: -P -t clicks -X client.id=clicks-producer -X batch.num.messages=1
  old-producer:
    <<: *client
    command: -P -t billing -X client.id=old-producer -X api.version.request=false -X broker.version.fallback=0.9.0.1

  # kcat exits while a topic is missing, so these may restart until the producers have made them.
  consumer:
    <<: *client
    command: -G example -X client.id=consumer logs orders clicks billing
  old-consumer:
    <<: *client
    command: -G old -X client.id=old-consumer -X api.version.request=false -X broker.version.fallback=0.9.0.1 orders

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/kproxy.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/kproxy.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/kproxy.yaml:ro
      - ../grafana/kproxy.json:/etc/grafana/dashboards/kproxy.json:ro
