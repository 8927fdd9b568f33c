# kproxy beside a broker whose listener already advertises kproxy's address:
#
#   listeners=PROXIED://127.0.0.1:19092,...
#   advertised.listeners=PROXIED://kafka-1.example.com:9092,...
upstream:
  bootstrap: 127.0.0.1:19092

listen:
  address: 0.0.0.0:9092

routing:
  mode: direct
