# One image for the service and the simulator. Build it from the repository's root.
FROM python:3.11.13-slim-bookworm

RUN --mount=type=bind,target=/source pip install --no-cache-dir "/source[sim,postgres]"
COPY deploy/healthcheck.py /opt/healthcheck.py

# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 lrpilot \
    && install --directory --owner lrpilot /data /data/policies /data/results
USER 10001
WORKDIR /data
ENTRYPOINT ["lrpilot"]
CMD ["serve"]
