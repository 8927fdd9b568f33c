# Clients that cannot be upgraded, in front of Kafka 4.
#
# Old request versions and formats v0 and v1 need no rule: kproxy
# converts what the other side could not read. This rule only adds compression.
upstream:
  bootstrap: 127.0.0.1:9092

rules:
  - client_ids: ["appliance-*"]
    produce: {codec: lz4}
