package sample

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/record"
)

const (
	// firstReach is how many offsets before the end the first read begins.
	firstReach = 256

	maxFetchBytes = 4 << 20
)

var errOmitted = errors.New("the broker's reply leaves the partition out")

// A partition holds the offsets from start up to end, unless err is set.
type partition struct {
	topic            string
	index            int32
	leader           leader
	replicas         int
	start, end       int64
	offsetsPerSecond float64
	err              error
}

// read takes the newest batches of a topic's partitions. If it has too many
// for the limit, the fullest stand for the rest.
func (c *Cluster) read(ctx context.Context, topic string, sizes partitionSizes, limit int) (Sample, error) {
	all, err := c.partitions(ctx, topic)
	if err != nil {
		return Sample{}, err
	}
	filled := slices.DeleteFunc(slices.Clone(all), func(p *partition) bool { return p.err != nil || p.end <= p.start })
	slices.SortStableFunc(filled, func(a, b *partition) int { return cmp.Compare(b.end-b.start, a.end-a.start) })

	var s Sample
	for i, p := range filled {
		room := s.room(limit, len(filled)-i)
		if room == 0 {
			s.notef("the sample was full after %d of the %d partitions that hold records", i, len(filled))
			break
		}
		var batches []byte
		if batches, p.err = p.newest(ctx, room); len(batches) > 0 {
			s.Runs = append(s.Runs, Run{p.index, batches})
		}
	}

	failed := slices.DeleteFunc(slices.Clone(all), func(p *partition) bool { return p.err == nil })
	switch {
	case len(s.Runs) == 0 && len(failed) == 0:
		return Sample{}, ErrEmpty
	case len(s.Runs) == 0:
		return Sample{}, failed[0].err
	case len(failed) > 0:
		s.flawf("%d of the %d partitions could not be read; partition %d: %v", len(failed), len(all), failed[0].index, failed[0].err)
	}
	for _, p := range all {
		s.Logs = append(s.Logs, Log{Bytes: sizes[p.index], Replicas: p.replicas, Offsets: p.end - p.start, OffsetsPerSecond: p.offsetsPerSecond})
	}
	s.Compression.Type, s.Compression.Err = c.compressionType(ctx, topic)
	return s, nil
}

// newest returns about the last limit bytes of the partition. Kafka reads only
// forwards and by offset, so each read tells how far back to begin the next.
// The second is usually right; more mean that compaction has thinned the log,
// and they reach back ever faster.
func (p *partition) newest(ctx context.Context, limit int) ([]byte, error) {
	for try, reach := 1.0, float64(firstReach); ; try++ {
		from := p.start
		if reach < float64(p.end-p.start) {
			from = p.end - int64(reach)
		}
		run, full, err := p.readFrom(ctx, from, limit)
		if err != nil || full || from == p.start || len(run) >= limit*3/4 {
			return run, err
		}
		reach *= try * float64(limit) / float64(max(len(run), 1))
	}
}

// readFrom returns the batches that fit in limit, and always the first. It is
// full if there were more.
func (p *partition) readFrom(ctx context.Context, offset int64, limit int) (run []byte, full bool, _ error) {
	for offset < p.end {
		left := limit - len(run)
		batches, next, err := p.fetch(ctx, offset, min(left, maxFetchBytes))
		if err != nil || len(batches) == 0 {
			return run, false, err
		}
		if len(run) > 0 && len(batches) > left {
			return run, true, nil
		}
		run, offset = append(run, batches...), next
	}
	return run, false, nil
}

// fetch returns whole batches from an offset on, and the offset after them. The
// first one comes whatever its size.
func (p *partition) fetch(ctx context.Context, offset int64, maxBytes int) (batches []byte, next int64, _ error) {
	// Below v3, a broker cuts even the first batch, whose head then tells its size.
	maxBytes = max(maxBytes, headBytes)
	set, err := p.fetchOnce(ctx, offset, maxBytes)
	if n := record.DeclaredLen(set); n > int64(len(set)) && n <= maxBatchBytes {
		set, err = p.fetchOnce(ctx, offset, int(n))
	}
	if err != nil || len(set) == 0 {
		return nil, 0, err
	}
	if _, err := record.Next(set); err != nil {
		return nil, 0, fmt.Errorf("the batch at offset %d: %w", offset, err)
	}
	batches = record.Prefix(set, maxBytes)
	for b := range record.All(batches) {
		next = b.LastOffset() + 1
	}
	if next <= offset {
		return nil, 0, fmt.Errorf("asked for offset %d, the broker sent only earlier ones", offset)
	}
	return batches, next, nil
}

func (p *partition) fetchOnce(ctx context.Context, offset int64, maxBytes int) ([]byte, error) {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.PartitionMaxBytes = p.index, offset, int32(maxBytes)
	req := kmsg.NewPtrFetchRequest() // without a session
	req.MinBytes, req.MaxWaitMillis = 1, 500
	req.Topics = []kmsg.FetchRequestTopic{{Topic: p.topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	resp, err := req.RequestWith(ctx, p.leader)
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, cmp.Or(refusal(resp.ErrorCode), errOmitted)
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.RecordBatches, refusal(answer.ErrorCode)
}
