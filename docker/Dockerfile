# From the top of the repository: docker build -f docker/Dockerfile -t millrace .

ARG BUILD_IMAGE=docker.io/library/rust:1.95-slim-bookworm
ARG BASE_IMAGE=docker.io/library/debian:bookworm-slim

FROM ${BUILD_IMAGE} AS toolchain
RUN apt-get update \
 && apt-get install -y --no-install-recommends build-essential pkg-config libssl-dev zlib1g-dev \
 && rm -rf /var/lib/apt/lists/*

FROM toolchain AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked -p millrace \
 && install -s target/release/millrace /millrace

FROM ${BASE_IMAGE}
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libssl3 openssl zlib1g \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 6470 millrace \
 && useradd --uid 6470 --gid millrace --home-dir /var/lib/millrace --shell /usr/sbin/nologin millrace \
 && install -d -o millrace -g millrace /var/lib/millrace /files
COPY --from=build /millrace /usr/local/bin/millrace
COPY docker/health-check /usr/local/bin/millrace-health-check
COPY LICENSE /usr/share/doc/millrace/LICENSE
COPY console/dist/assets/LICENSES.txt /usr/share/doc/millrace/LICENSES-console.txt

LABEL org.opencontainers.image.title="Millrace" \
      org.opencontainers.image.description="A streaming SQL server that speaks the PostgreSQL protocol" \
      org.opencontainers.image.licenses="Apache-2.0"
# On these addresses the server starts only with MILLRACE_PASSWORD.
ENV MILLRACE_DATA_DIR=/var/lib/millrace/data \
    MILLRACE_LISTEN=0.0.0.0:6470 \
    MILLRACE_HTTP=0.0.0.0:6471
USER 6470:6470
WORKDIR /files
VOLUME /var/lib/millrace
EXPOSE 6470 6471
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["millrace-health-check"]
ENTRYPOINT ["millrace"]
CMD ["serve"]
