package main

func oldClients() row {
	const requests = "kproxy_requests_total"
	return row{"Old clients", [][]panel{{
		{
			title: "Produce and Fetch versions", unit: unitPerSecond, empty: "No traffic",
			description: "Requests by the client's version. Kafka 4 refuses Produce below v3 and Fetch below v4.",
			queries:     []query{{"{{api}} v{{version}}", sumBy("api, version", rate(requests, `api=~"Produce|Fetch"`))}},
		},
		{
			title: "Translated requests", unit: unitPerSecond, empty: "None",
			description: "Requests that the broker got in another version, by the client's. /clients on the admin server names those that need kproxy.",
			queries:     []query{{"{{api}} v{{version}}", sumBy("api, version", rate(requests, `translated="true"`))}},
		},
		{
			title: "Formats on the clients' side", unit: unitByteRate, empty: "No traffic",
			description: "Batch bytes by record format. Kafka 4 takes and serves only v2.",
			queries:     []query{{"{{direction}} {{format}}", sumBy("direction, format", rate("kproxy_batch_bytes_total", `peer="client"`))}},
		},
	}, {
		counted("Conversion losses", "kproxy_conversion_losses_total", []string{"direction", "what"},
			"Records that lost their headers (in formats v0 and v1) or their timestamp (in v0)."),
		counted("Optional rewrites skipped", "kproxy_rewrite_skipped_total", []string{"direction", "reason"},
			"Batches that went on as they came, although a rule asked for more. Their records are unharmed."),
		counted("Required rewrites failed", "kproxy_rewrite_errors_total", []string{"direction", "reason"},
			"Partitions answered with an error. The log names client, topic, partition and offset."),
	}}}
}
