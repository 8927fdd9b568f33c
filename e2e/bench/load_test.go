//go:build e2e

package bench

import (
	"time"

	"kproxy/e2e/internal/batch"
)

const (
	inFlight = 5
	// oneRecord is a batch size that any record fills.
	oneRecord = 1
	kib       = 1 << 10
	mib       = 1 << 20

	produceVersion, fetchVersion = 13, 18
	// The last versions by topic name, which Kafka 3.9 has too; and the last Fetch in format v1.
	namedProduceVersion, namedFetchVersion, oldFetchVersion = 11, 11, 3
)

// load is the shape of the traffic.
type load struct {
	fetch                   bool
	conns, partitions, size int
	secure                  bool
	// from is the codec that producers write, and to the one that must come out.
	from, to batch.Codec
}

// usual is the load of the targets.
var usual = load{conns: 1, partitions: 1, size: 16 * kib}

// encoded is a batch that is ready to send.
type encoded struct {
	bytes []byte
	work
}

// batches cuts the data into batches of just over size bytes before compression.
func (r *run) batches(size int, codec batch.Codec) (all []encoded) {
	const atLeast = 16 // so that every partition of a request has its own
	values, now := r.data.Values, time.Now().UnixMilli()
	for next := 0; next < len(values) || len(all) < atLeast; {
		var records []batch.Record
		for filled := 0; filled < size; next++ {
			value := values[next%len(values)]
			records = append(records, batch.Record{Timestamp: now + int64(next/10), Value: value})
			filled += len(value) + 1
		}
		raw := len(batch.New(batch.V2, batch.None, records).Encode())
		all = append(all, encoded{batch.New(batch.V2, codec, records).Encode(), work{records: int64(len(records)), raw: float64(raw)}})
	}
	return all
}
