# Store everything as zstd, whatever producers send. That saves disk, replication
# and every fetch. Consumers must be able to read zstd, or come through kproxy too.
# As with a topic's compression.type, librdkafka before 1.6 then delivers aborted
# records, and kafka-go can stall on a compacted topic: see docs/compatibility.md.
upstream:
  bootstrap: 127.0.0.1:9092

rules:
  # The first rule that matches wins, so this one spares topics that cannot shrink.
  - topics: ["encrypted-*"]
    produce: {codec: keep}
  - produce: {codec: zstd}
