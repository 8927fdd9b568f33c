# One kproxy beside each broker, with no change to the brokers. Clients are given
# each broker's own host, with port 9192.
upstream:
  bootstrap: 127.0.0.1:9092

listen:
  address: 0.0.0.0:9192

routing:
  mode: sidecar

shutdown:
  delay: 5s # Keep serving while load balancers notice that /readyz has failed.
  drain: 2s # New connections to this broker are refused for up to this long.

log:
  format: json
