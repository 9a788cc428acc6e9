# Targets: cpu (the default) and cuda. Build from the project's root, or with `make images`.
# PyTorch's CUDA wheels bring their own libraries, so one base serves both. It needs Python 3.11 or newer, with venv.
ARG BASE_IMAGE=python:3.11-slim

# `--build-context wheels=DIR` replaces this stage by a folder of wheels for pip to find.
FROM scratch AS wheels
COPY constraints.txt /

FROM ${BASE_IMAGE} AS builder
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python3 -m venv /opt/textmill
WORKDIR /source
COPY pyproject.toml constraints.txt images/install ./

# pip's settings are secrets, so that an index's password reaches no layer.
FROM builder AS cpu-libraries
# PyPI has only the CUDA build for Linux, which is gigabytes larger.
ARG TORCH_CPU_INDEX=""
RUN --mount=type=bind,from=wheels,target=/wheels --mount=type=secret,id=pip.conf --mount=type=secret,id=ca.pem \
    sh install cpu

FROM builder AS cuda-libraries
RUN --mount=type=bind,from=wheels,target=/wheels --mount=type=secret,id=pip.conf --mount=type=secret,id=ca.pem \
    sh install cuda

# A layer of its own: a change to the source installs and uploads no library again.
FROM builder AS package
COPY README.md LICENSE ./
COPY textmill textmill
COPY components components
COPY pipelines pipelines
RUN --mount=type=bind,from=wheels,target=/wheels --mount=type=secret,id=pip.conf --mount=type=secret,id=ca.pem \
    sh install package

FROM ${BASE_IMAGE} AS runtime
# Any UID may run this, with only /tmp writable. torch asks for the user's name, which such a UID has only in USER.
ENV PATH=/opt/textmill/bin:$PATH HOME=/tmp USER=textmill PYTHONUNBUFFERED=1 PYTHONSAFEPATH=1 \
    HF_HUB_DISABLE_PROGRESS_BARS=1 GIT_PYTHON_REFRESH=quiet
WORKDIR /tmp
# A number, since that is all that runAsNonRoot can check.
USER 65532:65532
CMD ["textmill", "--help"]

FROM runtime AS cuda
# GKE mounts the driver here, and leaves it to the image to look for it.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-libraries /opt/textmill /opt/textmill
COPY --from=package /package/opt/textmill /opt/textmill

FROM runtime AS cpu
COPY --from=cpu-libraries /opt/textmill /opt/textmill
COPY --from=package /package/opt/textmill /opt/textmill
