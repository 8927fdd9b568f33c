package status

import (
	"cmp"

	"kproxy/internal/usage"
)

// maxRanked rows of a ranking are shown, and /clients has the rest.
const maxRanked = 15

// usageRow is a client's or a topic's traffic in one direction.
type usageRow struct {
	Name, Direction, Bytes      string
	PerBatch, Codec, Idempotent string
	Remedy                      string
	// Errors is a client's, and empty if it had none. Saving and CPU are a topic's.
	Errors, CPU string
	Saving      saving
}

var remedies = map[string]string{
	usage.None:       absent,
	usage.FixErrors:  "Fix the errors that it gets",
	usage.Merge:      "A rule with produce.merge",
	usage.Linger:     "Raise the producer's linger.ms",
	usage.MergeFetch: "Larger batches, or a rule with fetch.merge",
	usage.Compress:   "Compress: see kproxy analyze",
	usage.Zstd:       "Try zstd: see kproxy analyze",
}

func newUsageRow(r usage.Row) usageRow {
	row := usageRow{
		Name: visible(r.Name, maxName), Direction: r.Direction, Bytes: size(float64(r.ClientBytes)),
		PerBatch: absent, Codec: cmp.Or(r.Codec, absent), Idempotent: absent, Remedy: remedies[r.Remedy], CPU: absent,
	}
	if r.Batches > 0 {
		row.PerBatch, row.Idempotent = short(r.RecordsPerBatch), "no"
	}
	if r.RecordsPerBatch >= 1000 {
		row.PerBatch = count(r.RecordsPerBatch)
	}
	if r.Idempotent {
		row.Idempotent = "yes"
	}
	if r.Errors > 0 {
		row.Errors = count(float64(r.Errors))
	}
	if r.CPUSeconds > 0 {
		row.CPU = seconds(r.CPUSeconds)
	}
	return row
}

func topicRows(rows []usage.Row, m snapshot) list[usageRow] {
	byName := topicFlows(m)
	return cut(rows, maxRanked, func(r usage.Row) usageRow {
		row, f := newUsageRow(r), byName[r.Name]
		if row.Saving = newSaving(f.fetch); r.Direction == "produce" {
			row.Saving = newSaving(f.produce)
		}
		return row
	})
}
