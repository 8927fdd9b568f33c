# Measure codecs on your own data, without changing a byte. With no rules,
# kproxy_estimate_bytes_total and kproxy_estimate_cpu_seconds_total on /metrics
# show what each codec would do to a sample of the traffic.
upstream:
  bootstrap: 127.0.0.1:9092

admin:
  address: 127.0.0.1:9190

metrics:
  estimate: true
  max_topics: 500
