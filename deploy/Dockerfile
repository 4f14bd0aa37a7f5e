# From the top of a clone:
#   docker build -f deploy/Dockerfile --target agent -t gpulens-agent:0.1.0 .
#   docker build -f deploy/Dockerfile --target full -t gpulens:0.1.0 .
ARG BASE=python:3.12-slim

FROM ${BASE} AS base
ENV PATH=/opt/gpulens/bin:$PATH
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp gpulens

FROM base AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source

FROM base AS agent-build
COPY requirements-agent.txt constraints.txt /source/
RUN python -m venv --without-pip /opt/gpulens \
    && pip --python /opt/gpulens install --no-cache-dir -r /source/requirements-agent.txt -c /source/constraints.txt
COPY --from=wheel /wheel /wheel
RUN pip --python /opt/gpulens install --no-cache-dir --no-deps /wheel/*.whl

FROM base AS full-build
COPY constraints.txt /source/
COPY --from=wheel /wheel /wheel
RUN python -m venv --without-pip /opt/gpulens \
    && pip --python /opt/gpulens install --no-cache-dir -c /source/constraints.txt /wheel/*.whl

# `agent`, `poller` and `doctor`. NVIDIA's container runtime brings the driver's library in.
FROM base AS agent
COPY --from=agent-build /opt/gpulens /opt/gpulens
USER 10001
ENTRYPOINT ["gpulens"]
CMD ["agent"]

FROM base AS full
COPY --from=full-build /opt/gpulens /opt/gpulens
# A new volume takes its owner from this folder.
RUN install -d -o 10001 -g 10001 /store
ENV GPULENS_STORE=/store
USER 10001
ENTRYPOINT ["gpulens"]
CMD ["--help"]
