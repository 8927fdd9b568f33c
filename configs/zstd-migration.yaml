# Move topics to zstd while some of their consumers cannot read it.
upstream:
  bootstrap: 127.0.0.1:9092

rules:
  - topics: ["logs-*"]
    produce: {codec: zstd, level: 3}
  # These consumers get gzip in place of any codec that is not listed.
  - client_ids: ["billing-*"]
    fetch:
      accept: [none, gzip, snappy]
