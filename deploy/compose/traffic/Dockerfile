FROM debian:12-slim
RUN apt-get update && apt-get install --yes --no-install-recommends kcat && rm -rf /var/lib/apt/lists/*
COPY client.sh /
USER nobody
ENTRYPOINT ["bash", "/client.sh"]
