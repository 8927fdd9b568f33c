# Many producers each send a record or a few at a time. Merge their writes before
# the broker stores them: that saves disk, replication, every fetch and broker CPU.
#
# Only producers that are not idempotent gain. That is the default of librdkafka,
# KafkaJS, sarama and kafka-go, but not of Java since 3.0 or of franz-go. Writes
# share a batch only if they have the same partition, client id, acks and identity,
# so a client with its own SASL login merges only with itself.
#
# Each producer still gets the broker's own answer. The status page shows the records
# per batch before and after, and why writes were not merged: see docs/merging.md.
upstream:
  bootstrap: 127.0.0.1:9092

rules:
  # These must not wait for a timer, so they merge only with what arrives while
  # another write is under way. They are chosen by client id, since a request whose
  # topics have different rules is not merged.
  - client_ids: ["checkout-*"]
    produce: {codec: zstd, merge: non_idempotent}
  # The rest accept acknowledgements up to 20 ms later, for larger batches. The most
  # is 100ms. Consumers must be able to read zstd, as in save-bytes.yaml.
  - produce: {codec: zstd, merge: non_idempotent, max_wait: 20ms}
