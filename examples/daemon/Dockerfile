# This image has not been built. From the repository's root:
#
#   docker build -f examples/daemon/Dockerfile -t venire .
#   docker run -d --stop-timeout 30 -p 127.0.0.1:8787:8787 -v venire:/srv/venire/.venire \
#     -e ANTHROPIC_API_KEY -e VENIRE_ADMIN_TOKEN -e VENIRE_INGEST_TOKEN venire
#
# Keep the volume: it holds the day's spend, so a new one starts the cap again.

FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY transports transports
COPY budget budget
COPY judges judges
COPY worker worker
RUN python -m venv /opt/venire && /opt/venire/bin/pip install --no-cache-dir ".[postgres,grpc]"

FROM python:3.11-slim
COPY --from=build /opt/venire /opt/venire
ENV PATH=/opt/venire/bin:$PATH
RUN useradd --uid 10001 venire && install -d -o venire -m 0700 /srv/venire/.venire
WORKDIR /srv/venire
COPY examples/daemon/venire.yaml ./
USER 10001
VOLUME /srv/venire/.venire
EXPOSE 8787
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/healthz')"]
CMD ["venire", "serve", "--host", "0.0.0.0"]
