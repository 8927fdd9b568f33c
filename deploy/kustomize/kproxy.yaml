upstream:
  bootstrap: 127.0.0.1:9092 # the broker in this pod

listen:
  address: 0.0.0.0:9192

# Clients are given each broker's own host, with port 9192.
routing:
  mode: sidecar

admin:
  address: 0.0.0.0:9190

rules:
  - produce: {codec: zstd}

# kproxy check says how much memory these need. Keep statefulset.yaml to that.
limits:
  memory: 256MiB
  max_connections: 4000

# A sidecar gets SIGTERM only after the broker has ended, so nothing is left to wait for.
shutdown:
  delay: 0s
  drain: 2s

log:
  format: json
