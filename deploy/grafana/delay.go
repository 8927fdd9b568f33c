package main

func isItKproxy() row {
	perInstance := func(expr string) string { return "max by (instance) (" + expr + ")" }
	return row{"Is it kproxy?", [][]panel{{
		{
			title: "Delay added by kproxy, p99", unit: unitSeconds, empty: "No traffic",
			description: "What kproxy adds to a frame with records, waits for memory included. If this is flat while clients slow down, look to the right.",
			queries:     []query{{"{{direction}}", p99("direction", "kproxy_rewrite_duration_seconds")}},
		},
		{
			title: "Broker's time, p99", unit: unitSeconds, empty: "No traffic",
			description: "From a request to the start of the broker's reply. Fetch includes the long poll, so an idle consumer shows its fetch.max.wait.ms.",
			queries:     []query{{"{{api}}", p99("api", "kproxy_upstream_duration_seconds", `api=~"Produce|Fetch|ShareFetch|Metadata|OffsetCommit"`)}},
		},
		{
			title: "Slow clients", unit: unitCount,
			description: "Seconds spent writing to clients each second. 1 is one connection blocked all the time: the client or its network is slow.",
			queries:     []query{{"{{instance}}", perInstance(rate("kproxy_client_write_wait_seconds_total"))}},
		},
	}, {
		{
			title: "Memory waits", unit: unitCount,
			description: "Seconds that frames wait for limits.memory each second. Above zero, kproxy is holding traffic back.",
			queries:     []query{{"{{instance}}", perInstance(rate("kproxy_memory_wait_seconds_total"))}},
		},
		{
			title: "Memory budget in use", unit: unitShare,
			description: "Share of limits.memory. Each direction has half, so waits can begin at 50%.",
			queries:     []query{{"{{instance}}", perInstance(divide(series("kproxy_memory_used_bytes"), series("kproxy_memory_limit_bytes")))}},
		},
		{
			title: "Cores in use", unit: unitShare,
			description: "Each process's CPU time as a share of the cores that it may use (GOMAXPROCS). Near 100%, frames queue for the codecs.",
			queries: []query{{
				"{{instance}}", perInstance(ours(divide(rate("process_cpu_seconds_total"), series("go_sched_gomaxprocs_threads")))),
			}},
		},
	}, {
		{
			title: "Connections in use", unit: unitShare,
			description: "Open client connections as a share of limits.max_connections. At 100%, new ones are closed at once.",
			queries:     []query{{"{{instance}}", perInstance(divide(series("kproxy_connections"), series("kproxy_connections_limit")))}},
		},
		counted("Connections closed", "kproxy_connections_closed_total", []string{"reason"},
			"client and broker mean that side hung up. For any other reason kproxy did, and its log says why."),
		counted("Broker errors", "kproxy_upstream_errors_total", []string{"reason"},
			"Failures in talking to a broker. The log names it."),
	}}}
}
