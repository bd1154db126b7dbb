# One image for the head, the workers and whatever submits. From the clone's root:
#   docker build -f cluster/Dockerfile -t REGISTRY/ablate:0.2.0 .
# torch's wheels bring CUDA, so a GPU node needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim

# KubeRay's health checks call wget, and torch.compile calls a compiler.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /tmp/source
COPY pyproject.toml README.md LICENSE ./
COPY ablate ablate
COPY trainers trainers
COPY search_spaces search_spaces
# Nodes and KubeRay's `rayVersion` must agree on Ray. The other versions follow pyproject.toml.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[postgres]" "ray==2.61.0" \
    && useradd --create-home --uid 1000 ray

ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    RAY_JOB_STOP_WAIT_TIME_S=60

USER 1000
WORKDIR /home/ray
