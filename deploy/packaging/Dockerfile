# From the top of the repository: docker build -f deploy/packaging/Dockerfile -t abaci .
FROM rust:1.95-bookworm AS build
COPY . /source
RUN /source/deploy/package

FROM debian:bookworm-slim
RUN --mount=from=build,source=/source/target,target=/built \
    apt-get update && apt-get install -y --no-install-recommends /built/abaci_*.deb curl \
    && rm -r /var/lib/apt/lists \
    && useradd --system --create-home --home-dir /var/lib/abaci abaci
USER abaci
ENV ABACI_HOME=/var/lib/abaci ABACI_SETTINGS=/etc/abaci/settings.toml
ENTRYPOINT ["abaci"]
CMD ["serve", "--listen", "0.0.0.0:7420"]
