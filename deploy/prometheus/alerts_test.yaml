# promtool test rules deploy/prometheus/alerts_test.yaml
# Instance a has the fault. The others must stay quiet.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: down in a job shared with other programs
    interval: 1m
    input_series:
      - {series: 'up{job="pods", instance="a"}', values: 1x4 0x200}
      - {series: 'kproxy_build_info{job="pods", instance="a", version="1"}', values: 1x4 stale}
      - {series: 'up{job="pods", instance="b"}', values: 1x4 0 1x200} # restarts into a new version
      - {series: 'kproxy_build_info{job="pods", instance="b", version="1"}', values: 1x4 stale}
      - {series: 'kproxy_build_info{job="pods", instance="b", version="2"}', values: _x6 1x200}
      - {series: 'up{job="pods", instance="c"}', values: 0x200} # not kproxy
    alert_rule_test:
      - {eval_time: 6m, alertname: KproxyDown, exp_alerts: []}
      - eval_time: 8m
        alertname: KproxyDown
        exp_alerts:
          - exp_labels: {severity: page, job: pods, instance: a}
            exp_annotations:
              summary: kproxy is down.
              description: Prometheus cannot scrape a of job pods.
              runbook_url: docs/runbook.md#kproxydown
      - eval_time: 3h
        alertname: KproxyDown
        exp_alerts:
          - exp_labels: {severity: page, job: pods, instance: a}
            exp_annotations:
              summary: kproxy is down.
              description: Prometheus cannot scrape a of job pods.
              runbook_url: docs/runbook.md#kproxydown

  - name: never up
    interval: 1m
    input_series:
      - {series: 'up{job="kafka/kproxy", instance="a"}', values: 0x9 1x9}
    alert_rule_test:
      - eval_time: 3m
        alertname: KproxyDown
        exp_alerts:
          - exp_labels: {severity: page, job: kafka/kproxy, instance: a}
            exp_annotations:
              summary: kproxy is down.
              description: Prometheus cannot scrape a of job kafka/kproxy.
              runbook_url: docs/runbook.md#kproxydown
      - {eval_time: 10m, alertname: KproxyDown, exp_alerts: []}

  - name: a pod is replaced, and then the last one goes
    interval: 1m
    input_series:
      - {series: 'up{job="pods", instance="a"}', values: 1x4 stale}
      - {series: 'kproxy_build_info{job="pods", instance="a"}', values: 1x4 stale}
      - {series: 'up{job="pods", instance="b"}', values: _x6 1x9 stale}
      - {series: 'kproxy_build_info{job="pods", instance="b"}', values: _x6 1x9 stale}
    alert_rule_test:
      - {eval_time: 7m, alertname: KproxyDown, exp_alerts: []}
      - {eval_time: 15m, alertname: KproxyDown, exp_alerts: []}
      - eval_time: 19m
        alertname: KproxyDown
        exp_alerts:
          - exp_labels: {severity: page, job: pods}
            exp_annotations:
              summary: kproxy is down.
              description: Prometheus cannot scrape any target of job pods.
              runbook_url: docs/runbook.md#kproxydown
      - {eval_time: 80m, alertname: KproxyDown, exp_alerts: []}

  - name: rewrites fail
    interval: 1m
    input_series:
      - {series: 'kproxy_rewrite_errors_total{instance="a", direction="fetch", reason="size"}', values: 0+60x3 30+60x6 390x20} # restarts meanwhile
      - {series: 'kproxy_rewrite_errors_total{instance="b", direction="fetch", reason="size"}', values: 0 1x30} # once
    alert_rule_test:
      - {eval_time: 5m, alertname: KproxyRewritesFailing, exp_alerts: []}
      - eval_time: 6m
        alertname: KproxyRewritesFailing
        exp_alerts:
          - exp_labels: {severity: page, instance: a, direction: fetch, reason: size}
            exp_annotations:
              summary: Required rewrites keep failing, so a client is stuck.
              description: a answers fetch requests with errors (size).
              runbook_url: docs/runbook.md#kproxyrewritesfailing
      - {eval_time: 15m, alertname: KproxyRewritesFailing, exp_alerts: []}

  - name: a broker is unreachable
    interval: 1m
    input_series:
      - {series: 'kproxy_upstream_errors_total{instance="a", reason="dial"}', values: 0+9x20}
      - {series: 'kproxy_upstream_errors_total{instance="b", reason="dial"}', values: 0+9x5 45x20} # its broker takes five minutes to restart
      - {series: 'kproxy_upstream_errors_total{instance="c", reason="disconnect"}', values: 0+9x20}
    alert_rule_test:
      - {eval_time: 8m, alertname: KproxyBrokerUnreachable, exp_alerts: []}
      - eval_time: 9m
        alertname: KproxyBrokerUnreachable
        exp_alerts:
          - exp_labels: {severity: page, instance: a, reason: dial}
            exp_annotations:
              summary: kproxy cannot reach a broker.
              description: a keeps failing to connect to a broker (dial).
              runbook_url: docs/runbook.md#kproxybrokerunreachable

  - name: a broker is silent
    interval: 1m
    input_series:
      - {series: 'kproxy_upstream_errors_total{instance="a", reason="silent"}', values: 0+2x20}
      - {series: 'kproxy_upstream_errors_total{instance="b", reason="silent"}', values: 0 1x20} # one long pause
    alert_rule_test:
      - eval_time: 9m
        alertname: KproxyBrokerUnreachable
        exp_alerts:
          - exp_labels: {severity: page, instance: a, reason: silent}
            exp_annotations:
              summary: kproxy cannot reach a broker.
              description: a keeps failing to connect to a broker (silent).
              runbook_url: docs/runbook.md#kproxybrokerunreachable

  - name: a broker has no address
    interval: 1m
    input_series:
      - {series: 'kproxy_broker_unroutable{instance="a", node="1"}', values: 0x20}
      - {series: 'kproxy_broker_unroutable{instance="a", node="70001"}', values: 1x9 stale} # then it leaves
      - {series: 'kproxy_broker_unroutable{instance="b", node="2"}', values: 1 0x20} # its port comes free
    alert_rule_test:
      - {eval_time: 1m, alertname: KproxyBrokerUnroutable, exp_alerts: []}
      - eval_time: 2m
        alertname: KproxyBrokerUnroutable
        exp_alerts:
          - exp_labels: {severity: page, instance: a, node: "70001"}
            exp_annotations:
              summary: kproxy has no address for a broker, so clients cannot use its partitions.
              description: a tells its clients that broker 70001 is offline.
              runbook_url: docs/runbook.md#kproxybrokerunroutable
      - {eval_time: 10m, alertname: KproxyBrokerUnroutable, exp_alerts: []}

  - name: a broker is of another cluster
    interval: 1m
    input_series:
      - {series: 'kproxy_upstream_errors_total{instance="a", reason="cluster_id"}', values: 0x2 1x9 2x30} # met twice, ten minutes apart
      - {series: 'kproxy_upstream_errors_total{instance="b", reason="cluster_id"}', values: 0x40}
      - {series: 'kproxy_upstream_errors_total{instance="c", reason="dial"}', values: 0+9x40}
    alert_rule_test:
      - {eval_time: 2m, alertname: KproxyWrongCluster, exp_alerts: []}
      - eval_time: 3m
        alertname: KproxyWrongCluster
        exp_alerts: &wrongCluster
          - exp_labels: {severity: page, instance: a, reason: cluster_id}
            exp_annotations:
              summary: kproxy has met a broker of another cluster.
              description: a refuses a broker whose cluster id is not the one that it serves.
              runbook_url: docs/runbook.md#kproxywrongcluster
      - {eval_time: 12m, alertname: KproxyWrongCluster, exp_alerts: *wrongCluster}
      - {eval_time: 30m, alertname: KproxyWrongCluster, exp_alerts: []}

  - name: frames wait for memory
    interval: 1m
    input_series:
      - {series: 'kproxy_memory_wait_seconds_total{instance="a"}', values: 0+30x20}
      - {series: 'kproxy_memory_wait_seconds_total{instance="b"}', values: 0+3x20}
      - {series: 'kproxy_memory_wait_seconds_total{instance="c"}', values: 0 300x20} # one burst
    alert_rule_test:
      - {eval_time: 5m, alertname: KproxyMemoryWaits, exp_alerts: []}
      - eval_time: 7m
        alertname: KproxyMemoryWaits
        exp_alerts:
          - exp_labels: {severity: page, instance: a}
            exp_annotations:
              summary: Traffic waits for kproxy's memory budget.
              description: Frames on a wait 0.5 s for memory each second.
              runbook_url: docs/runbook.md#kproxymemorywaits

  - name: frames are delayed
    interval: 1m
    input_series:
      - {series: 'kproxy_rewrite_duration_seconds_bucket{instance="a", direction="fetch", le="0.25"}', values: 0+900x20} # 10% are slow
      - {series: 'kproxy_rewrite_duration_seconds_bucket{instance="a", direction="fetch", le="1"}', values: 0+1000x20}
      - {series: 'kproxy_rewrite_duration_seconds_bucket{instance="a", direction="fetch", le="+Inf"}', values: 0+1000x20}
      - {series: 'kproxy_rewrite_duration_seconds_count{instance="a", direction="fetch"}', values: 0+1000x20}
      - {series: 'kproxy_rewrite_duration_seconds_bucket{instance="b", direction="fetch", le="0.25"}', values: 0+995x20} # 0.5%
      - {series: 'kproxy_rewrite_duration_seconds_bucket{instance="b", direction="fetch", le="1"}', values: 0+1000x20}
      - {series: 'kproxy_rewrite_duration_seconds_bucket{instance="b", direction="fetch", le="+Inf"}', values: 0+1000x20}
      - {series: 'kproxy_rewrite_duration_seconds_count{instance="b", direction="fetch"}', values: 0+1000x20}
      - {series: 'kproxy_rewrite_duration_seconds_bucket{instance="c", direction="fetch", le="0.25"}', values: 0+0x20} # all of very few
      - {series: 'kproxy_rewrite_duration_seconds_bucket{instance="c", direction="fetch", le="1"}', values: 0+2x20}
      - {series: 'kproxy_rewrite_duration_seconds_bucket{instance="c", direction="fetch", le="+Inf"}', values: 0+2x20}
      - {series: 'kproxy_rewrite_duration_seconds_count{instance="c", direction="fetch"}', values: 0+2x20}
      - {series: 'kproxy_rewrite_duration_seconds_bucket{instance="d", direction="fetch", le="+Inf"}', values: 0+0x20}
      - {series: 'kproxy_rewrite_duration_seconds_count{instance="d", direction="fetch"}', values: 0+0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: KproxyAddedDelay, exp_alerts: []}
      - eval_time: 15m
        alertname: KproxyAddedDelay
        exp_alerts:
          - exp_labels: {severity: page, instance: a, direction: fetch}
            exp_annotations:
              summary: kproxy adds more than 250 ms to one frame in a hundred.
              description: a adds 0.9 s to fetch frames at the 99th percentile.
              runbook_url: docs/runbook.md#kproxyaddeddelay

  - name: a reload fails
    interval: 1m
    input_series:
      - {series: 'kproxy_config_reload_success{instance="a"}', values: 1 0x14 1x5}
      - {series: 'kproxy_config_reload_success{instance="b"}', values: 1 0x4 1x20} # soon mended
    alert_rule_test:
      - {eval_time: 10m, alertname: KproxyReloadFailed, exp_alerts: []}
      - eval_time: 11m
        alertname: KproxyReloadFailed
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a}
            exp_annotations:
              summary: kproxy cannot load its files, and would not start again.
              description: a runs on its last good configuration, certificates and password.
              runbook_url: docs/runbook.md#kproxyreloadfailed
      - {eval_time: 16m, alertname: KproxyReloadFailed, exp_alerts: []}

  - name: a certificate expires
    interval: 1m
    input_series:
      - {series: 'kproxy_tls_cert_expiry_timestamp_seconds{instance="a", file="tls.crt"}', values: 1123200x9 stale _ 1123200x9 7776000x9} # 13 days; restarts; is renewed
      - {series: 'kproxy_tls_cert_expiry_timestamp_seconds{instance="b", file="tls.crt"}', values: 1296000x40} # 15 days
    alert_rule_test:
      - {eval_time: 14m, alertname: KproxyCertificateExpiring, exp_alerts: []}
      - eval_time: 15m
        alertname: KproxyCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a, file: tls.crt}
            exp_annotations:
              summary: A certificate expires in under 14 days.
              description: tls.crt on a has 13.0 days left.
              runbook_url: docs/runbook.md#kproxycertificateexpiring
      - {eval_time: 23m, alertname: KproxyCertificateExpiring, exp_alerts: []}

  - name: rewriting is left off
    interval: 1m
    input_series:
      - {series: 'kproxy_rewrite_enabled{instance="a"}', values: 0x100 stale _ 0x200} # restarts meanwhile
      - {series: 'kproxy_rewrite_enabled{instance="b"}', values: 0x120 1x200}
    alert_rule_test:
      - {eval_time: 239m, alertname: KproxyRewritingOff, exp_alerts: []}
      - eval_time: 241m
        alertname: KproxyRewritingOff
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a}
            exp_annotations:
              summary: Optional rewrites have been off for four hours.
              description: 'a has rewrite.enabled: false, and saves nothing.'
              runbook_url: docs/runbook.md#kproxyrewritingoff

  - name: transcoder failed
    interval: 1m
    input_series:
      - {series: 'kproxy_transcoder_failed{instance="a"}', values: 0x4 1x10}
      - {series: 'kproxy_transcoder_failed{instance="b"}', values: 0x15}
    alert_rule_test:
      - {eval_time: 4m, alertname: KproxyTranscoderFailed, exp_alerts: []}
      - eval_time: 6m
        alertname: KproxyTranscoderFailed
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a}
            exp_annotations:
              summary: The gzip to zstd transcoder has failed a check.
              description: a has switched it off, and uses the libraries.
              runbook_url: docs/runbook.md#kproxytranscoderfailed

  - name: a broker refuses writes
    interval: 1m
    input_series:
      - {series: 'kproxy_broker_errors_total{instance="a", api="Produce", error="MESSAGE_TOO_LARGE"}', values: 0x4 1x30}
      - {series: 'kproxy_broker_errors_total{instance="b", api="Produce", error="NOT_LEADER_OR_FOLLOWER"}', values: 0+5x35}
    alert_rule_test:
      - {eval_time: 4m, alertname: KproxyBrokerRefuses, exp_alerts: []}
      - eval_time: 6m
        alertname: KproxyBrokerRefuses
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a, api: Produce, error: MESSAGE_TOO_LARGE}
            exp_annotations:
              summary: A broker refuses requests with an error that a retry will not cure.
              description: Clients of a get MESSAGE_TOO_LARGE on Produce.
              runbook_url: docs/runbook.md#kproxybrokerrefuses
      - {eval_time: 25m, alertname: KproxyBrokerRefuses, exp_alerts: []}

  - name: connections near the limit
    interval: 1m
    input_series:
      - {series: 'kproxy_connections{instance="a"}', values: 90x20}
      - {series: 'kproxy_connections_limit{instance="a"}', values: 100x20}
      - {series: 'kproxy_connections{instance="b"}', values: 700x20}
      - {series: 'kproxy_connections_limit{instance="b"}', values: 1000x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: KproxyConnectionsNearLimit, exp_alerts: []}
      - eval_time: 10m
        alertname: KproxyConnectionsNearLimit
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a}
            exp_annotations:
              summary: kproxy is near its limit of connections.
              description: a is at 90% of limits.max_connections.
              runbook_url: docs/runbook.md#kproxyconnectionsnearlimit

  - name: damaged batches are passed on, and later refused
    interval: 1m
    input_series:
      - {series: 'kproxy_rewrite_skipped_total{instance="a", direction="fetch", reason="crc"}', values: 0x4 1x200}
      - {series: 'kproxy_rewrite_errors_total{instance="a", direction="fetch", reason="crc"}', values: 0x29 1x200}
      - {series: 'kproxy_rewrite_skipped_total{instance="b", direction="fetch", reason="size"}', values: 0+5x200}
      - {series: 'kproxy_rewrite_skipped_total{instance="c", direction="fetch", reason="crc"}', values: 7x2 0x200} # old damage, then a restart
    alert_rule_test:
      - {eval_time: 4m, alertname: KproxyDamagedBatches, exp_alerts: []}
      - eval_time: 5m
        alertname: KproxyDamagedBatches
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a, direction: fetch, reason: crc}
            exp_annotations:
              summary: kproxy has seen damaged batches.
              description: a saw damaged fetch batches (crc) in the last hour.
              runbook_url: docs/runbook.md#kproxydamagedbatches
      - eval_time: 40m
        alertname: KproxyDamagedBatches
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a, direction: fetch, reason: crc}
            exp_annotations:
              summary: kproxy has seen damaged batches.
              description: a saw damaged fetch batches (crc) in the last hour.
              runbook_url: docs/runbook.md#kproxydamagedbatches
      - eval_time: 80m
        alertname: KproxyDamagedBatches
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a, direction: fetch, reason: crc}
            exp_annotations:
              summary: kproxy has seen damaged batches.
              description: a saw damaged fetch batches (crc) in the last hour.
              runbook_url: docs/runbook.md#kproxydamagedbatches
      - {eval_time: 95m, alertname: KproxyDamagedBatches, exp_alerts: []}
