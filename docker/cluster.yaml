# Three nodes, with their checkpoints in an object store. Clients connect to node 0.
#   MILLRACE_PASSWORD=… docker compose -f docker/cluster.yaml up
name: millrace-cluster

x-password: &password ${MILLRACE_PASSWORD:?choose a password for the user millrace, the nodes and the store}

x-node: &node
  image: millrace
  pull_policy: never
  restart: unless-stopped

x-membership: &membership
  MILLRACE_PASSWORD: *password
  MILLRACE_CLUSTER: node-0:6472,node-1:6472,node-2:6472

x-store-keys: &store-keys
  AWS_ACCESS_KEY_ID: millrace
  AWS_SECRET_ACCESS_KEY: *password

services:
  node-0:
    <<: *node
    build: { context: .., dockerfile: docker/Dockerfile }
    pull_policy: build
    environment:
      <<: [*membership, *store-keys]
      MILLRACE_NODE: 0
      MILLRACE_WORKERS: 2
      MILLRACE_CHECKPOINT_STORE: s3://millrace/checkpoints
      AWS_ENDPOINT_URL: http://store:8333
    ports: ["127.0.0.1:6470:6470", "127.0.0.1:6471:6471"]
    volumes: ["node-0:/var/lib/millrace"]
    depends_on:
      create-bucket: { condition: service_completed_successfully }

  node-1:
    <<: *node
    environment: { <<: *membership, MILLRACE_NODE: 1 }

  node-2:
    <<: *node
    environment: { <<: *membership, MILLRACE_NODE: 2 }

  # Only its S3 port, which asks for the keys, is open to the other containers.
  store:
    image: docker.io/chrislusf/seaweedfs:4.18
    entrypoint: [weed]
    command:
      [server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -master.peers=none, -master.telemetry=false,
       -master.volumeSizeLimitMB=1024, -volume.max=0, -s3, -s3.ip.bind=0.0.0.0, -s3.port.iceberg=0]
    working_dir: /data
    environment: *store-keys
    volumes: ["store:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 1m

  create-bucket:
    image: docker.io/chrislusf/seaweedfs:4.18
    network_mode: service:store
    entrypoint: [sh, -c]
    command:
      - echo s3.bucket.list | weed shell -master=127.0.0.1:9333 | grep -qw millrace
        || echo s3.bucket.create -name millrace | weed shell -master=127.0.0.1:9333
    depends_on:
      store: { condition: service_healthy }

volumes:
  node-0:
  store:
