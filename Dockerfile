# One image for every trainer role, every stage and Beam's workers. See docs/kubernetes.md.
ARG BASE=python:3.11-slim-bookworm
# Its Python and Beam versions must match BASE and constraints.txt.
ARG BEAM=apache/beam_python3.11_sdk:2.79.0

FROM ${BEAM} AS beam

FROM ${BASE}

# LightGBM needs OpenMP.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libgomp1 \
 && rm -rf /var/lib/apt/lists/*

# The dependencies get a layer of their own, so that a change to the code rebuilds in seconds.
ARG EXTRA_PACKAGES=""
COPY setup.py pyproject.toml constraints.txt /src/
RUN touch /src/README.md \
 && python -m pip install --no-cache-dir --constraint /src/constraints.txt /src ${EXTRA_PACKAGES} \
 && rm -rf /src

COPY . /src
RUN python -m pip install --no-cache-dir --no-deps --force-reinstall /src \
 && rm -rf /src \
 && causcf --help > /dev/null \
 && useradd --uid 10001 --user-group --no-create-home --home-dir /tmp causcf

# Beam's launcher is not in its wheel.
COPY --from=beam /opt/apache/beam /opt/apache/beam

# The last keeps the launcher from making a virtual environment, which only root could write.
ENV HOME=/tmp PYTHONUNBUFFERED=1 RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /tmp

# Beam's runners need this entry point. Trainer pods set a command of their own.
ENTRYPOINT ["/opt/apache/beam/boot"]
