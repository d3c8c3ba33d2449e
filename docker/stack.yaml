# Events from Kafka, joined with a table in PostgreSQL, written back there, and charted in Grafana at http://127.0.0.1:3000.
#   MILLRACE_PASSWORD=… docker compose -f docker/stack.yaml up
name: millrace-stack

x-password: &password ${MILLRACE_PASSWORD:?choose a password for Millrace, PostgreSQL and Grafana}

services:
  millrace:
    build: { context: .., dockerfile: docker/Dockerfile }
    image: millrace
    pull_policy: build
    environment:
      MILLRACE_PASSWORD: *password
    ports: ["127.0.0.1:6470:6470", "127.0.0.1:6471:6471"]
    volumes: ["millrace:/var/lib/millrace"]

  kafka:
    image: docker.io/apache/kafka:4.0.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: CONTAINERS://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: CONTAINERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: 24
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 30s
      start_period: 2m

  create-topic:
    image: docker.io/apache/kafka:4.0.0
    entrypoint: [/opt/kafka/bin/kafka-topics.sh]
    command: [--bootstrap-server, "kafka:19092", --create, --if-not-exists, --topic, queries, --partitions, "2"]
    depends_on:
      kafka: { condition: service_healthy }

  postgres:
    image: docker.io/library/postgres:17
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_PASSWORD: *password
    ports: ["127.0.0.1:5432:5432"]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./stack/postgres.sql:/docker-entrypoint-initdb.d/postgres.sql:ro
    healthcheck:
      # Over TCP, on which the server that runs postgres.sql does not listen.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 5s
      start_period: 1m

  create-views:
    image: docker.io/library/postgres:17
    entrypoint: [psql]
    command: [-h, millrace, -p, "6470", -U, millrace, -v, ON_ERROR_STOP=1, -f, /millrace.sql]
    environment:
      PGPASSWORD: *password
      KAFKA_BROKERS: kafka:19092
      POSTGRES_URL: postgres://postgres@postgres/postgres
    volumes: ["./stack/millrace.sql:/millrace.sql:ro"]
    depends_on:
      millrace: { condition: service_healthy }
      postgres: { condition: service_healthy }
      create-topic: { condition: service_completed_successfully }

  grafana:
    image: docker.io/grafana/grafana:12.0.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: *password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/home.json
      MILLRACE_PASSWORD: *password
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./stack/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/millrace.yaml:ro
      - ./stack/grafana/home.json:/etc/grafana/home.json:ro
    depends_on:
      create-views: { condition: service_completed_successfully }

volumes:
  millrace:
  kafka:
  postgres:
