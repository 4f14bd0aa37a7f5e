# Kafka and gpulens on one machine, reachable from that machine only. See docs/deploy.md.
#   docker compose -f deploy/compose.yaml up --build --detach
name: gpulens

x-locked: &locked
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 60s
  # No image is published, so none may be pulled under these names.
  pull_policy: build

x-full: &full
  <<: *locked
  # For S3, put GPULENS_STORE=s3://BUCKET/PREFIX and the AWS_* variables into this file.
  env_file: [{path: store.env, required: false}]
  build: {context: .., dockerfile: deploy/Dockerfile, target: full}

x-settings: &settings
  GPULENS_KAFKA__BOOTSTRAP: kafka:19092
  GPULENS_HOUSEKEEPING__KEEP_DAYS__GPU_SAMPLES: 14
  GPULENS_HOUSEKEEPING__KEEP_DAYS__HOST_SAMPLES: 14
  GPULENS_HOUSEKEEPING__KEEP_DAYS__CGROUP_SAMPLES: 14
  GPULENS_HOUSEKEEPING__KEEP_DAYS__FEATURES: 90

x-healthz: &healthz
  test: [CMD, python, -c, "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:9410/healthz')"]
  start_period: 60s

services:
  kafka:
    image: apache/kafka:4.3.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # A client goes on to the address that the broker advertises, which differs inside and outside.
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/19092"]
      interval: 5s
      start_period: 120s

  pipeline:
    <<: *full
    command: [pipeline, --metrics, "9410"]
    environment: *settings
    volumes: ["store:/store"]
    healthcheck: *healthz
    depends_on:
      kafka: {condition: service_healthy}

  dashboard:
    <<: *full
    command: [dashboard, --host, 0.0.0.0]
    environment:
      # Else a web page that points its own name at 127.0.0.1 could read the dashboard.
      STREAMLIT_SERVER_ALLOWED_HOSTS: localhost 127.0.0.1
      # It cannot see that its port is published on loopback alone. Remove this if you publish it further.
      GPULENS_DASHBOARD__ANONYMOUS_WRITES: "true"
    ports: ["127.0.0.1:8501:8501"]
    volumes: ["store:/store"]
    depends_on: [pipeline]

  # GPULENS_ALERTS__WEBHOOK=URL docker compose --profile alerts ...
  alerts:
    <<: *full
    profiles: [alerts]
    command: [alerts, --metrics, "9410"]
    environment:
      <<: *settings
      GPULENS_ALERTS__WEBHOOK:
    volumes: ["store:/store"]
    healthcheck: *healthz
    depends_on: [pipeline]

  # This machine's GPUs. It needs NVIDIA's container toolkit.
  agent:
    <<: *locked
    profiles: [agent]
    build: {context: .., dockerfile: deploy/Dockerfile, target: agent}
    command: [agent, --kafka, "127.0.0.1:9092", --metrics, "9410"]
    user: "0"
    pid: host
    network_mode: host
    cgroup: host
    cap_add: [SYSLOG, SYS_PTRACE, DAC_READ_SEARCH]
    devices: ["/dev/kmsg:/dev/kmsg:r"]
    volumes:
      - spool:/var/lib/gpulens
      - /sys/fs/cgroup:/sys/fs/cgroup:ro
      - /etc/passwd:/etc/passwd:ro  # for the names of users
    healthcheck: *healthz
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [utility]}

volumes:
  kafka:
  spool:
  store:
