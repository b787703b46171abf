# Baton as a container image, for a job's roles and for the sandbox service. The context is a folder with one release:
#
#   tools/release/build dist
#   docker build --file deploy/Dockerfile --tag REGISTRY/baton:TAG dist
#
# For GPUs, build the release with BATON_LIBTORCH=cuda, and add --build-arg LIBTORCH=cuda.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS installed
ARG LIBTORCH=cpu
ADD baton-*-linux-x86_64-${LIBTORCH}.tar.gz /release/
RUN set -- /release/*/install && if [ $# -gt 1 ]; then echo "the context has several releases" >&2; exit 1; fi && "$1" /usr/local

FROM ${BASE}
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=installed /usr/local/ /usr/local/
ENTRYPOINT ["baton"]
