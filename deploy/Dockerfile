# The image of a Kubernetes worker. From a clone of soupctl:
#
#   docker build --file deploy/Dockerfile --tag IMAGE .
#
# To recreate a locked environment, first run `soupctl -C WORKSPACE env export > requirements.txt`,
# and add `--build-arg PYTHON=$(soupctl -C WORKSPACE env export --python)`.
# For `lmEval` or a tracker, add its extra: `--build-arg EXTRAS=train,qlora,lm-eval,mlflow`.
ARG PYTHON=3.12
FROM python:${PYTHON}-slim

# Triton compiles its launchers when they are first used, and a controller's remote may be ssh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc git libc6-dev openssh-client \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=train,qlora
RUN --mount=type=bind,target=/source \
    if [ -f /source/requirements.txt ]; then versions="--requirement /source/requirements.txt"; \
    else versions="--constraint /source/constraints.txt"; fi \
    && pip install --no-cache-dir $versions "/source[$EXTRAS]"

# Where some clusters, GKE among them, mount the GPU's driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib

RUN useradd --uid 65532 --no-create-home worker
USER 65532
ENTRYPOINT ["soupctl"]
