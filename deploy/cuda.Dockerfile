# NOT RUN: this file has never been built, and no GPU has run the CUDA back end. docs/guide/install.md has its commands.
ARG CUDA_VERSION=12.8.1

FROM node:22-bookworm-slim AS node

FROM nvidia/cuda:${CUDA_VERSION}-devel-ubuntu24.04 AS build
COPY --from=node /usr/local /usr/local
RUN apt-get update && apt-get install -y --no-install-recommends cmake g++ make
WORKDIR /source
COPY . .
RUN npm pack --pack-destination /tmp
# A build sees no card, so the architectures are named. The image must also run on other CPUs than this one.
ARG REKINDLE_CUDA=80,86,89,90,120
RUN REKINDLE_KERNELS=all ONNXRUNTIME_NODE_INSTALL=skip npm install -g --prefix /opt/rekindle /tmp/rekindle-*.tgz \
 && /opt/rekindle/bin/rekindle doctor --device cpu

# The engine links the CUDA runtime statically, so it needs only the driver, which `--gpus` mounts.
# NVIDIA's base image would also refuse every GeForce driver that is older than its toolkit.
FROM ubuntu:24.04
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/* \
 && useradd --system rekindle && install -d -o rekindle /data
COPY --from=node /usr/local/bin/node /usr/local/bin/node
COPY --from=build /opt/rekindle /opt/rekindle
ENV PATH=/opt/rekindle/bin:$PATH REKINDLE_CACHE=/data/models XDG_STATE_HOME=/data/state
USER rekindle
VOLUME /data
EXPOSE 8000
# tini passes SIGTERM to the server alone, which lets its worker save the KV. The address needs REKINDLE_API_KEY.
ENTRYPOINT ["tini", "--", "rekindle", "serve", "--host", "0.0.0.0"]
