package status

import (
	"cmp"
	"fmt"
	"slices"

	"kproxy/internal/merge"
)

// merging is what the merge rules have made of produced batches.
type merging struct {
	// Seen is false until a merge rule has seen a write.
	Seen bool
	// Before and After are records per batch, and empty if no write has been through merging.
	Before, After string
	In, Out       string
	// Class is "good" if there are fewer batches.
	Class   string
	Skipped []skippedRow
}

type skippedRow struct {
	explanation
	Reason merge.Reason
	Writes string
}

func newMerging(m snapshot) merging {
	const batches = "kproxy_merge_batches_total"
	in, out := m.sum(batches, pair{"peer", "client"}), m.sum(batches, pair{"peer", "broker"})
	v := merging{Skipped: skippedRows(m)}
	if in > 0 && out > 0 {
		records := m.sum("kproxy_merge_records_total")
		v.Before, v.After, v.In, v.Out = short(records/in), short(records/out), count(in), count(out)
		if out < in {
			v.Class = "good"
		}
	}
	v.Seen = v.After != "" || len(v.Skipped) > 0
	return v
}

// skippedRows lists the commonest reason first.
func skippedRows(m snapshot) (rows []skippedRow) {
	writes := func(r merge.Reason) float64 { return m.sum("kproxy_merge_skipped_total", pair{"reason", string(r)}) }
	reasons := slices.DeleteFunc(merge.Reasons(), func(r merge.Reason) bool { return writes(r) == 0 })
	slices.SortStableFunc(reasons, func(a, b merge.Reason) int { return cmp.Compare(writes(b), writes(a)) })
	for _, r := range reasons {
		rows = append(rows, skippedRow{explanations[r], r, count(writes(r))})
	}
	return rows
}

type explanation struct{ Why, Remedy string }

var explanations = map[merge.Reason]explanation{
	merge.Idempotent: {"The producer is idempotent.",
		"Raise its linger.ms, so that it makes larger batches itself."},
	merge.Transactional: {"The producer uses transactions.",
		"Raise its linger.ms, and commit less often."},
	merge.NoAcks: {"The connection has used acks=0.",
		"Give the producer acks=1 or acks=all."},
	merge.Large: {fmt.Sprintf("The write has over %d KiB of records.", merge.MaxWriteBytes>>10),
		"None needed: it would gain little."},
	merge.Irregular: {"The request is unusual or damaged, so the broker must judge it alone.",
		"Look for errors in the producer's log, or update its library."},
	merge.MixedRules: {"One request has topics with different rules.",
		"Put all the topics of that producer under one rule."},
	merge.OldBroker: {"The broker is older than Kafka 0.11.",
		"Upgrade it: merged batches are in format v2."},
	merge.Order: {"The connection mixes writes with requests that they must not overtake.",
		"Give its small writes a producer of their own."},
	merge.Refused: {"The broker lately refused a record from this connection.",
		"Fix the error that the producer got. Merging resumes by itself."},
	merge.Timestamps: {"The timestamps are missing, or too far from those of other writes.",
		"Check the timestamps that the producer sets."},
	merge.Busy: {"Memory or the queue was full, or the broker was slow to answer.",
		"Check the broker's load and quotas, and limits.memory."},
	merge.NoConnection: {"kproxy has too many shared connections, or could not open another.",
		"Use fewer distinct client ids, and check the broker's connection limits."},
	merge.Synchronous: {"A few producers await each reply, and are faster by themselves.", "Let them send without waiting."},
	merge.Alone: {"No other write came in time for that partition, with the same client id and acks.",
		"Give producers the same client id, or raise produce.max_wait."},
	merge.OwnLogin: {"The client has its own SASL login, so it merges only with itself.",
		"Let kproxy log in, with upstream.sasl or mapped certificates."},
}
