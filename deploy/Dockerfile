# From the project's root: docker build -f deploy/Dockerfile -t locust-llm .
FROM python:3.12-slim AS build
WORKDIR /source
COPY setup.cfg pyproject.toml README.md ./
COPY core core
COPY plugin plugin
COPY reports reports
COPY profiles profiles
COPY locustfiles locustfiles
RUN python -m venv /opt/locust-llm && /opt/locust-llm/bin/pip install --no-cache-dir .

FROM python:3.12-slim
COPY --from=build /opt/locust-llm /opt/locust-llm
RUN useradd --create-home --uid 1000 locust && install -d -o locust /runs
ENV PATH=/opt/locust-llm/bin:$PATH PYTHONUNBUFFERED=1
USER 1000
# A run with no --out goes to runs/ under the working folder, which is then /runs.
WORKDIR /
ENTRYPOINT ["locust-llm"]
CMD ["--help"]
