name: iceberg-docker

services:
  # S3 on port 8333, and an Iceberg REST catalog on 8181.
  storage:
    image: &seaweedfs chrislusf/seaweedfs:4.18
    command:
      - server
      - -dir=/data
      - -ip=storage
      - -ip.bind=0.0.0.0
      - -master.telemetry=false
      # The image would otherwise reserve a gigabyte for each of several volumes.
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=256
      - -volume.max=40
      - -volume.preStopSeconds=0
      - -s3
      - -s3.config=/demo/s3.json
    volumes:
      - &files ./:/demo:ro
      - data:/data
    ports:
      - 127.0.0.1:8333:8333
      - 127.0.0.1:8181:8181
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8181/v1/config"]
      interval: 2s
      retries: 60

  bucket:
    image: *seaweedfs
    entrypoint: [sh, /demo/create-bucket.sh]
    environment:
      MASTER: storage:9333
    volumes: [*files]
    depends_on:
      storage:
        condition: service_healthy

  demo:
    build: ..
    command: [--config, /demo/bergsql.toml, -f, /demo/demo.sql]
    environment: &addresses
      CATALOG_URI: http://storage:8181
      S3_ENDPOINT: http://storage:8333
    volumes: [*files]
    depends_on:
      bucket:
        condition: service_completed_successfully

  bergsql:
    build: ..
    # Without TLS: the port is published on the host's loopback only.
    command: [--config, /demo/bergsql.toml, serve, --listen, "0.0.0.0:5432", --allow-plaintext]
    environment:
      <<: *addresses
      BERGSQL_PASSWORD: ${BERGSQL_PASSWORD:-demo}
    volumes: [*files]
    ports:
      - 127.0.0.1:${BERGSQL_PORT:-5432}:5432
    depends_on:
      demo:
        condition: service_completed_successfully

volumes:
  data:
