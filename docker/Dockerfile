# docker build -f docker/Dockerfile -t wakeline .
# docker run --rm --user "$(id -u):$(id -g)" -v "$PWD:/data" -e WAKELINE_PASSWORD wakeline sync
FROM rust:1.100-trixie AS build
WORKDIR /src
COPY . .
RUN scripts/package /dist && mkdir /out && tar -xzf /dist/*.tar.gz -C /out --strip-components=1

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3t64 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --home-dir /data --create-home wakeline
COPY --from=build /out /opt/wakeline
USER wakeline
WORKDIR /data
ENTRYPOINT ["/opt/wakeline/wakeline"]
