# docs/guides/install.md says how to build and run these targets: slim (the default), all and gpu.
# BASE may be any Debian or Ubuntu with glibc 2.28 or later.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates git make python3 python3-pip
WORKDIR /thalassa
# The dependencies get a layer of their own, which a change to the source leaves alone.
COPY deps/conda/build.txt deps/conda/
COPY scripts/setup.py scripts/rattler_install.py scripts/
ARG CONDA_FORGE_MIRROR
ARG PIP_INDEX_URL
RUN python3 scripts/setup.py build
COPY . .
RUN make wheel

# `--build-context wheel=dist` puts a wheel that is built already in the place of this stage.
FROM scratch AS wheel
COPY --from=build /thalassa/dist/ /

FROM ${BASE} AS common
# Debian's python3 has no ensurepip, which python3-venv brings.
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl python3 python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && (umask 002 && python3 -m venv /opt/thalassa) \
 && mkdir -p /opt/tritonserver/bin /models /home/thalassa \
 && ln -s /opt/thalassa/bin/tritonserver /opt/tritonserver/bin/tritonserver \
 && useradd --non-unique --uid 1000 --gid 0 --no-create-home --home-dir /home/thalassa thalassa \
 && chown 1000:0 /models /home/thalassa \
 && chmod g=u /models /home/thalassa
COPY docker/entrypoint.sh docker/install-wheel.sh /opt/thalassa/bin/
# Kubernetes may replace the entrypoint, so what every process needs is set here. With USER, Python
# can name a user who is not in /etc/passwd. `container` makes a permission error suggest --user.
ENV PATH=/opt/thalassa/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    HOME=/home/thalassa USER=thalassa LANG=C.UTF-8 container=oci
WORKDIR /home/thalassa
EXPOSE 8000 8001 8002
ENTRYPOINT ["/opt/thalassa/bin/entrypoint.sh"]

FROM common AS gpu
ARG PIP_INDEX_URL
RUN --mount=type=bind,from=wheel,target=/wheel install-wheel.sh gpu,tensorrt,torch
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:0

FROM common AS all
ARG PIP_INDEX_URL
RUN --mount=type=bind,from=wheel,target=/wheel install-wheel.sh onnx,openvino,tensorflow,torch,trees
USER 1000:0

FROM common AS slim
ARG PIP_INDEX_URL
RUN --mount=type=bind,from=wheel,target=/wheel install-wheel.sh onnx
USER 1000:0
