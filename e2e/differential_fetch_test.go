//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

// noteFetch notes a reply with only its first message: how many follow is up to
// the broker. Fetching at every offset makes each message the first in turn.
func (x *play) noteFetch(p *kafka.Partition, version int16, offset int64) {
	x.t.Helper()
	resp := kafka.Do[*kmsg.FetchResponse](x.conn, kafka.FetchRequest(version, p, offset))
	answer := &resp.Topics[0].Partitions[0]
	batches, err := batch.Parse(answer.RecordBatches)
	if err != nil {
		x.t.Fatal(err)
	}
	first := "no message"
	if len(batches) > 0 {
		b := batches[0]
		// These two are among the known differences.
		if b.Format == batch.V0 && b.Codec == batch.LZ4 {
			b.Codec = batch.Gzip
		}
		if b.Records[0].Offset < offset {
			b = withoutRecordsBefore(offset, b)
		}
		first = describeBatch(b)
	}
	answer.RecordBatches = nil
	x.noteFields(fmt.Sprintf("at offset %d, %s", offset, first), resp)
}

// withoutRecordsBefore returns a wrapper as if it had begun at offset.
func withoutRecordsBefore(offset int64, b batch.Batch) batch.Batch {
	b.Records, b.InnerOffsets, b.MaxTimestamp = recordsFrom(offset, b.Records), nil, batch.NoTimestamp
	for _, r := range b.Records {
		if b.Format == batch.V1 {
			r.Offset -= b.Records[0].Offset
		}
		b.InnerOffsets, b.MaxTimestamp = append(b.InnerOffsets, r.Offset), max(b.MaxTimestamp, r.Timestamp)
	}
	return b
}

func TestOldFetchAgreesWithKafka39(t *testing.T) {
	t.Parallel()
	wantSameAsKafka39(t, func(t *testing.T, x *play) {
		p := x.partition()
		for range 3 {
			for _, codec := range batch.LegacyCodecs {
				p.Append(t, batch.New(batch.V2, codec, x.records(1+x.rng.IntN(10))))
			}
		}
		p.Commit(t, batch.New(batch.V2, batch.Gzip, x.records(3)))
		p.Abort(t, batch.New(batch.V2, batch.None, x.records(3)))
		end := x.conn.MustProduce(0, p, x.messageSet(batch.V0, batch.Snappy, x.records(3))) + 3
		p.Trim(t, 1)
		for version := range int16(4) {
			for offset := int64(-1); offset <= end+1; offset++ { // Both ends are out of range.
				x.noteFetch(p, version, offset)
			}
			x.noteFetch(&kafka.Partition{Topic: x.name()}, version, 0)
			x.noteFetch(&kafka.Partition{Topic: p.Topic, Index: 9}, version, 0)
		}
	})
}

func TestOldFetchOfACompactedLogAgreesWithKafka39(t *testing.T) {
	t.Parallel()
	wantSameAsKafka39(t, func(t *testing.T, x *play) {
		for _, codec := range []batch.Codec{batch.None, batch.Gzip} {
			p, keys := x.topic(compactingTopic)[0], make([][]int, 6)
			for i := range keys {
				for range 8 {
					keys[i] = append(keys[i], x.rng.IntN(20))
				}
			}
			for _, r := range compact(t, x.cluster, p, codec, x.start, keys...) {
				for version := range int16(4) {
					x.noteFetch(p, version, r.Offset)
				}
			}
		}
	})
}
