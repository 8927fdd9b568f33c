# Measure codecs on your own data: give similar topics a codec each, then compare
# kproxy_topic_bytes_total and kproxy_codec_cpu_seconds_total on /metrics.
upstream:
  bootstrap: 127.0.0.1:9092

admin:
  address: 127.0.0.1:9190

metrics:
  max_topics: 500

rules:
  - topics: [clicks-eu]
    produce: {codec: lz4}
  - topics: [clicks-us]
    produce: {codec: zstd, level: 1}
  - topics: [clicks-asia]
    produce: {codec: zstd, level: 7}
