# docker build -f docker/Dockerfile -t wakeline .
# docker run --rm -v "$PWD:/data" -e WAKELINE_PASSWORD wakeline sync
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --features bundled --root /out

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --home-dir /data --create-home wakeline
COPY --from=build /out/bin/wakeline /usr/local/bin/
USER wakeline
WORKDIR /data
ENTRYPOINT ["wakeline"]
