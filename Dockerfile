# BASE is any Debian or Ubuntu image, also one that holds a task's toolchain: docs/containers.md.
ARG BASE=debian:12-slim

FROM ${BASE} AS runtime
# The distribution's package for Python 3.11 or later. On Ubuntu 22.04, give python3.11.
ARG PYTHON=python3
USER root
COPY container/provision.sh /usr/local/share/harness/provision.sh
RUN sh /usr/local/share/harness/provision.sh runtime images tini "${PYTHON}-venv" \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb

FROM runtime AS build
ARG PYTHON=python3
RUN sh /usr/local/share/harness/provision.sh build "${PYTHON}-dev"
WORKDIR /source
# Dependencies first, so that a change to the source does not install them again.
# The leased uids run this Python too, so no umask may close it to them.
COPY pyproject.toml ./
RUN umask 022 && "/usr/bin/${PYTHON}" -m venv /opt/harness \
    && /opt/harness/bin/python -c 'import tomllib; \
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >needs.txt \
    && /opt/harness/bin/pip install --quiet --no-cache-dir --use-pep517 -r needs.txt
COPY . .
RUN umask 022 && chmod -R u=rwX,go=rX . && chmod 755 container/entrypoint.sh \
    && /opt/harness/bin/pip install --quiet --no-cache-dir --no-deps .

FROM runtime
COPY --from=build /opt/harness /opt/harness
# Not under /usr or the environment, which every sandbox sees: these hold checks and solutions.
COPY --from=build /source/examples /opt/harness-examples
COPY --from=build /source/container/entrypoint.sh /usr/local/bin/harness-entrypoint
# A link, because the environment on PATH would displace a toolchain's own Python.
RUN ln -s /opt/harness/bin/harness /usr/local/bin/harness
# No VOLUME for the state folder: `run --rm` deletes an anonymous volume, and the ledger in it.
STOPSIGNAL SIGTERM
ENTRYPOINT ["/usr/local/bin/harness-entrypoint"]
CMD ["--help"]
