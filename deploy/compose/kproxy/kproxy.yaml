# Edit the rules while it runs, and watch the dashboard.
upstream:
  bootstrap: kafka:9092

listen:
  address: 0.0.0.0:9192

routing:
  advertised_host: 127.0.0.1

admin:
  address: 0.0.0.0:9190

rules:
  - produce: {codec: zstd}
    fetch: {codec: zstd, merge: all, min_bytes: 64KiB, max_wait: 100ms}

limits:
  max_connections: 500

metrics:
  zones:
    example-clients: [127.0.0.0/8]

shutdown:
  drain: 5s
