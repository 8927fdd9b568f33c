# Alerts for kproxy. They need no particular job name, and keep the target's labels for routing.
# Rates need two samples in 3 minutes, so scrape at least once a minute.
groups:
  - name: kproxy-page
    rules:
      # A target is kproxy's if it has served kproxy's series, or, for one that never came up, if its job says so.
      # The last line is for a job whose targets have all left service discovery.
      - alert: KproxyDown
        expr: |
          (up == 0 and on (job, instance) last_over_time(kproxy_build_info[1d]))
          or up{job=~".*kproxy.*"} == 0
          or (group by (job) (last_over_time(kproxy_build_info[1h])) unless on (job) up)
        for: 2m
        labels:
          severity: page
        annotations:
          summary: kproxy is down.
          description: 'Prometheus cannot scrape {{ or $labels.instance "any target" }} of job {{ $labels.job }}.'
          runbook_url: docs/runbook.md#kproxydown

      # `for` is longer than the window, so one failure does not page. A stuck client retries.
      - alert: KproxyRewritesFailing
        expr: rate(kproxy_rewrite_errors_total[3m]) > 0
        for: 5m
        labels:
          severity: page
        annotations:
          summary: Required rewrites keep failing, so a client is stuck.
          description: '{{ $labels.instance }} answers {{ $labels.direction }} requests with errors ({{ $labels.reason }}).'
          runbook_url: docs/runbook.md#kproxyrewritesfailing

      # Long enough for a broker to restart.
      - alert: KproxyBrokerUnreachable
        expr: rate(kproxy_upstream_errors_total{reason=~"dial|tls|login|probe|silent"}[3m]) > 0
        for: 8m
        labels:
          severity: page
        annotations:
          summary: kproxy cannot reach a broker.
          description: '{{ $labels.instance }} keeps failing to connect to a broker ({{ $labels.reason }}).'
          runbook_url: docs/runbook.md#kproxybrokerunreachable

      # It does not pass by itself, so the wait is only for a port that a stopping process still holds.
      - alert: KproxyBrokerUnroutable
        expr: kproxy_broker_unroutable == 1
        for: 2m
        labels:
          severity: page
        annotations:
          summary: kproxy has no address for a broker, so clients cannot use its partitions.
          description: '{{ $labels.instance }} tells its clients that broker {{ $labels.node }} is offline.'
          runbook_url: docs/runbook.md#kproxybrokerunroutable

      # No `for`, and a long window: such a broker may be met only now and then.
      - alert: KproxyWrongCluster
        expr: increase(kproxy_upstream_errors_total{reason="cluster_id"}[15m]) > 0
        labels:
          severity: page
        annotations:
          summary: kproxy has met a broker of another cluster.
          description: '{{ $labels.instance }} refuses a broker whose cluster id is not the one that it serves.'
          runbook_url: docs/runbook.md#kproxywrongcluster

      - alert: KproxyMemoryWaits
        expr: rate(kproxy_memory_wait_seconds_total[3m]) > 0.1
        for: 5m
        labels:
          severity: page
        annotations:
          summary: Traffic waits for kproxy's memory budget.
          description: 'Frames on {{ $labels.instance }} wait {{ $value | printf "%.1f" }} s for memory each second.'
          runbook_url: docs/runbook.md#kproxymemorywaits

      # With only a few frames, the 99th percentile is one large fetch.
      - alert: KproxyAddedDelay
        expr: |
          histogram_quantile(0.99, rate(kproxy_rewrite_duration_seconds_bucket[5m])) > 0.25
          and rate(kproxy_rewrite_duration_seconds_count[5m]) > 0.5
        for: 10m
        labels:
          severity: page
        annotations:
          summary: kproxy adds more than 250 ms to one frame in a hundred.
          description: '{{ $labels.instance }} adds {{ $value | printf "%.1f" }} s to {{ $labels.direction }} frames at the 99th percentile.'
          runbook_url: docs/runbook.md#kproxyaddeddelay

  - name: kproxy-ticket
    rules:
      - alert: KproxyReloadFailed
        expr: kproxy_config_reload_success == 0
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: kproxy cannot load its files, and would not start again.
          description: '{{ $labels.instance }} runs on its last good configuration, certificates and password.'
          runbook_url: docs/runbook.md#kproxyreloadfailed

      # Here and below, the window carries the alert over a restart or a missed scrape.
      - alert: KproxyCertificateExpiring
        expr: (last_over_time(kproxy_tls_cert_expiry_timestamp_seconds[10m]) - time()) / 86400 < 14
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: A certificate expires in under 14 days.
          description: '{{ $labels.file }} on {{ $labels.instance }} has {{ $value | printf "%.1f" }} days left.'
          runbook_url: docs/runbook.md#kproxycertificateexpiring

      - alert: KproxyRewritingOff
        expr: last_over_time(kproxy_rewrite_enabled[10m]) == 0
        for: 4h
        labels:
          severity: ticket
        annotations:
          summary: Optional rewrites have been off for four hours.
          description: '{{ $labels.instance }} has rewrite.enabled: false, and saves nothing.'
          runbook_url: docs/runbook.md#kproxyrewritingoff

      - alert: KproxyTranscoderFailed
        expr: last_over_time(kproxy_transcoder_failed[10m]) == 1
        labels:
          severity: ticket
        annotations:
          summary: The gzip to zstd transcoder has failed a check.
          description: '{{ $labels.instance }} has switched it off, and uses the libraries.'
          runbook_url: docs/runbook.md#kproxytranscoderfailed

      # Only errors that a retry will not cure. No `for`: one refused write may be a lost record.
      - alert: KproxyBrokerRefuses
        expr: |
          increase(kproxy_broker_errors_total{error=~".*_AUTHORIZATION_FAILED|.*_TOO_LARGE|CORRUPT_MESSAGE|INVALID_(RECORD|TIMESTAMP|REQUIRED_ACKS|TOPIC_EXCEPTION)|UNSUPPORTED_.*"}[15m]) > 0
        labels:
          severity: ticket
        annotations:
          summary: A broker refuses requests with an error that a retry will not cure.
          description: 'Clients of {{ $labels.instance }} get {{ $labels.error }} on {{ $labels.api }}.'
          runbook_url: docs/runbook.md#kproxybrokerrefuses

      - alert: KproxyConnectionsNearLimit
        expr: kproxy_connections / kproxy_connections_limit > 0.8
        for: 10m
        labels:
          severity: ticket
        annotations:
          summary: kproxy is near its limit of connections.
          description: '{{ $labels.instance }} is at {{ $value | humanizePercentage }} of limits.max_connections.'
          runbook_url: docs/runbook.md#kproxyconnectionsnearlimit

      - alert: KproxyDamagedBatches
        expr: |
          increase(kproxy_rewrite_skipped_total{reason=~"crc|malformed"}[1h]) > 0
          or increase(kproxy_rewrite_errors_total{reason=~"crc|malformed"}[1h]) > 0
        labels:
          severity: ticket
        annotations:
          summary: kproxy has seen damaged batches.
          description: '{{ $labels.instance }} saw damaged {{ $labels.direction }} batches ({{ $labels.reason }}) in the last hour.'
          runbook_url: docs/runbook.md#kproxydamagedbatches
