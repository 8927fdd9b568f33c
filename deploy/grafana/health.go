package main

import "github.com/grafana/grafana-foundation-sdk/go/dashboard"

func health() row {
	return row{"Health", [][]panel{{
		{
			kind: number, title: "Instances", unit: unitCount,
			description: "Instances that Prometheus can scrape now, and those that it knows as kproxy and cannot.",
			queries: []query{
				{"up", orZero("count(" + series("kproxy_build_info") + ")")},
				{"down", orZero("count(" + ours(series("up")+" == 0") + ")")},
			},
			colorsOf: map[string][]dashboard.Threshold{"down": badAboveZero},
		},
		{
			kind: number, title: "Versions", unit: unitCount,
			description: "Instances that run each version.",
			queries:     []query{{"{{version}}", sumBy("version", series("kproxy_build_info"))}},
		},
		{
			kind: number, title: "Rewriting", unit: unitShare,
			description: "rewrite.enabled, or the share of instances that have it on if they differ. Required rewrites go on either way.",
			queries:     []query{{"", "avg(" + series("kproxy_rewrite_enabled") + ")"}},
			words:       map[string]string{"0": "Off", "1": "On"},
			colors:      scale("orange", from(1, "green")),
		},
		{
			kind: number, title: "Configuration", unit: unitCount,
			description: "Failed: an instance cannot load its configuration, a certificate or a password, and runs on the last good one.",
			queries:     []query{{"", "min(" + series("kproxy_config_reload_success") + ")"}},
			words:       map[string]string{"0": "Failed", "1": "Loaded"},
			colors:      scale("red", from(1, "green")),
		},
	}, {
		{
			kind: number, title: "Errors", unit: unitPerSecond,
			description: "Partitions refused because a required rewrite failed, and failures in talking to a broker, each second.",
			queries: []query{
				{"rewrite", sum(rate("kproxy_rewrite_errors_total"))},
				{"broker", sum(rate("kproxy_upstream_errors_total"))},
			},
			colors: badAboveZero,
		},
		{
			kind: number, title: "Brokers with no address", unit: unitCount,
			description: "Brokers that some instance cannot give an address, and so reports to clients as offline. The status page names them.",
			queries:     []query{{"", "sum(max by (job, node) (" + series("kproxy_broker_unroutable") + "))"}},
			empty:       "No routes",
			colors:      badAboveZero,
		},
		{
			kind: number, title: "Certificate expires in", unit: unitDays, empty: "No TLS",
			description: "Days until the first certificate in use expires.",
			queries:     []query{{"", "(min(" + series("kproxy_tls_cert_expiry_timestamp_seconds") + ") - time()) / 86400"}},
			colors:      scale("red", from(14, "orange"), from(30, "green")),
		},
	}}}
}
