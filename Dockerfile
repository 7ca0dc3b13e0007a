FROM python:3.12-slim-bookworm
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends softhsm2 && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[console,mcp,postgres,kms]" && install -d -m 1777 /var/lib/signerd
ENV SIGNERD_HOME=/var/lib/signerd/home TMPDIR=/var/lib/signerd
WORKDIR /var/lib/signerd
USER 10001:10001
ENTRYPOINT ["signerd"]
CMD ["serve"]
