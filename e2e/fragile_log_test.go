//go:build e2e

package e2e

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/suite"
)

// sketch describes a batch with a letter for each record: r is one that every
// codec shrinks, n is one of noise, and a dot is one that compaction takes. Of a
// batch of dots nothing is left, and of one of dashes the header.
type sketch struct {
	codec   batch.Codec
	records string
}

const doomedKey = "doomed"

// batch has no empty field and no header, which some consumers cannot show.
func (s sketch) batch() batch.Batch {
	records := batch.V1.Keep(textSample(len(s.records)))
	for i, kind := range s.records {
		switch kind {
		case '.', '-':
			records[i].Key = []byte(doomedKey)
		case 'n':
			records[i].Key, records[i].Value = noise(16), noise(100)
		default:
			records[i].Key = append(records[i].Key, rand.Text()...)
		}
	}
	return batch.New(batch.V2, s.codec, records)
}

func noise(n int) []byte {
	data := make([]byte, n)
	rand.Read(data)
	return data
}

// sketchedPartition writes the batches and two more, of one record each and in
// the codec of the last. It waits for the broker's cleaner to make the holes.
func sketchedPartition(t *testing.T, cluster *kafka.Cluster, sketches ...sketch) *kafka.Partition {
	t.Helper()
	const segmentAge = time.Minute
	p := cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{
		"cleanup.policy":            "compact",
		"min.cleanable.dirty.ratio": "0",
		"segment.ms":                fmt.Sprint(segmentAge.Milliseconds()),
	}})[0]
	var batches []batch.Batch
	for _, s := range sketches {
		b := s.batch()
		if s.records[0] == '-' {
			b.Producer = cluster.NewProducer(t) // The cleaner keeps a producer's last batch, even empty.
		}
		batches = append(batches, b)
	}
	codec := sketches[len(sketches)-1].codec
	survivor, late := sketch{codec, "."}.batch(), sketch{codec, "r"}.batch().Records
	late[0].Timestamp += 10 * segmentAge.Milliseconds() // It closes the segment, which can then be compacted.
	p.Append(t, append(batches, survivor, batch.New(batch.V2, codec, late))...)

	suite.WaitFor(t, func() error {
		doomed := slices.DeleteFunc(batch.Records(p.Stored(t)), func(r batch.Record) bool { return string(r.Key) != doomedKey })
		if len(doomed) > 1 {
			return fmt.Errorf("%d records are still to be compacted away", len(doomed)-1)
		}
		return nil
	})
	return p
}
