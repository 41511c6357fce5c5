FROM rust:1.100-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --locked --profile dist --package bergsql \
    && cp target/dist/bergsql /usr/local/bin/

FROM debian:bookworm-slim
# Catalogs and object stores are verified against the system's certificates.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home bergsql
COPY --from=build /usr/local/bin/bergsql /usr/local/bin/
USER 10001
# Holds the default warehouse, bergsql.toml if there is one, and a generated password.
WORKDIR /home/bergsql
EXPOSE 5432
ENTRYPOINT ["bergsql"]
CMD ["serve", "--listen", "0.0.0.0:5432"]
