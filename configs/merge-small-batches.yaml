# Producers send a record at a time, and consumers sit across a costly link.
#
# Run kproxy beside the brokers: only the hop from kproxy to the consumer shrinks.
upstream:
  bootstrap: 127.0.0.1:9092

rules:
  # These must not wait, so they gain only while they catch up.
  - client_ids: ["alerting-*"]
    fetch: {codec: zstd, merge: all}
  # The rest accept up to 100 ms, for something to merge.
  - fetch: {codec: zstd, merge: all, min_bytes: 64KiB, max_wait: 100ms}
