# One image for the head and the workers. From the repository's root:
#   docker build -f scripts/deploy/Dockerfile -t REGISTRY/raytune-reg:TAG .
# PyTorch's wheels bring their own CUDA libraries, so a node needs only NVIDIA's driver.
FROM python:3.11-slim

# Ray's launcher copies files with rsync and reaches workers with ssh. KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY raytune_reg /src/raytune_reg
COPY search_spaces /src/search_spaces
RUN pip install --no-cache-dir "/src[cluster]" && raytune-reg download --space regsl

ENV RAY_USAGE_STATS_ENABLED=0
