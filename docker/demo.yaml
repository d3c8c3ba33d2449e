# The DNS demo, at http://127.0.0.1:6471/d/dns. Log in as millrace.
#   MILLRACE_PASSWORD=… docker compose -f docker/demo.yaml up
name: millrace-demo

services:
  millrace:
    build: { context: .., dockerfile: docker/Dockerfile }
    image: millrace
    pull_policy: build
    command: [demo]
    environment:
      MILLRACE_PASSWORD: ${MILLRACE_PASSWORD:?choose a password for the user millrace}
      MILLRACE_RATE: ${MILLRACE_RATE:-5000}
    ports: ["127.0.0.1:6470:6470", "127.0.0.1:6471:6471"]
    volumes: ["data:/var/lib/millrace"]

volumes:
  data:
