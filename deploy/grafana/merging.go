package main

func merging() row {
	const (
		batches, records, skipped = "kproxy_merge_batches_total", "kproxy_merge_records_total", "kproxy_merge_skipped_total"
		noWrites                  = "No merged writes"
	)
	batchesAt := func(peer string) string { return sum(rate(batches, `peer="`+peer+`"`)) }
	perBatch := func(peer string) string { return divide(sum(rate(records)), batchesAt(peer)) }
	return row{"Merged writes", [][]panel{{
		{
			title: "Records per batch", unit: unitCount, empty: noWrites,
			description: "For writes that went through a rule with produce.merge: as producers sent them, and as the brokers got them. " +
				"A longer produce.max_wait gathers more.",
			queries: []query{{"before", perBatch(produce.from)}, {"after", perBatch(produce.to)}},
		},
		{
			title: "Merged batches in and out", unit: unitPerSecond,
			description: "The batches of the same writes. The gap is appends that the brokers are spared.",
			queries:     []query{{"from producers", batchesAt(produce.from)}, {"to brokers", batchesAt(produce.to)}},
		},
		{
			title: "Writes not merged", unit: unitPerSecond, empty: "None",
			description: "Produce requests under a merge rule that shared a batch with no other, by reason. " +
				"idempotent, transactional: raise the producer's linger.ms. alone: give producers the same client id, or raise produce.max_wait. " +
				"own_login: let kproxy log in. The status page explains each reason that occurs.",
			queries: []query{{"{{reason}}", occurring("reason", skipped)}},
		},
	}}}
}
