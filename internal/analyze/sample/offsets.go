package sample

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// RateWindow is how far back writes count towards a rate. A day takes in the nightly jobs.
	RateWindow = 24 * time.Hour

	// The timestamps that ask ListOffsets for the two ends of a log.
	earliest, latest = -2, -1
)

// partitions returns a topic's partitions in order, each with its offsets.
func (c *Cluster) partitions(ctx context.Context, topic string) ([]*partition, error) {
	described, err := c.describe(ctx, topic)
	if err != nil {
		return nil, err
	}
	var all []*partition
	byLeader := map[int32][]*partition{}
	for _, d := range described {
		p := &partition{topic: topic, index: d.Partition, leader: leader{c, d.Leader}, replicas: max(len(d.Replicas), 1)}
		all, byLeader[d.Leader] = append(all, p), append(byLeader[d.Leader], p)
	}
	for _, led := range byLeader {
		now := time.Now()
		starts, recent := listOffsets(ctx, led, earliest), listOffsets(ctx, led, now.Add(-RateWindow).UnixMilli())
		for i, end := range listOffsets(ctx, led, latest) {
			p := led[i]
			if p.err = cmp.Or(starts[i].err, end.err); p.err == nil {
				p.start, p.end = starts[i].offset, end.offset
				p.offsetsPerSecond = p.rateSince(recent[i], now)
			}
		}
	}
	slices.SortFunc(all, func(a, b *partition) int { return cmp.Compare(a.index, b.index) })
	return all, nil
}

// rateSince returns the offsets per second, given the first one within RateWindow.
func (p *partition) rateSince(first listedOffset, now time.Time) float64 {
	if first.err != nil || first.timestamp <= 0 { // there is none, or the broker is older than 0.10.1
		return 0
	}
	window := RateWindow
	// A log that is younger, or is kept for less, covers only a part of the window.
	if age := now.Sub(time.UnixMilli(first.timestamp)); first.offset <= p.start && age >= 0 {
		window = max(age, time.Minute) // a first burst is no rate
	}
	return float64(p.end-first.offset) / window.Seconds()
}

type listedOffset struct {
	offset, timestamp int64
	err               error
}

// listOffsets answers for each of the partitions, which share topic and leader.
func listOffsets(ctx context.Context, parts []*partition, timestamp int64) []listedOffset {
	topic := kmsg.ListOffsetsRequestTopic{Topic: parts[0].topic}
	for _, p := range parts {
		asked := kmsg.NewListOffsetsRequestTopicPartition()
		asked.Partition, asked.Timestamp = p.index, timestamp
		topic.Partitions = append(topic.Partitions, asked)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{topic}
	resp, err := req.RequestWith(ctx, parts[0].leader)

	answers := map[int32]listedOffset{}
	if err == nil && len(resp.Topics) == 1 {
		for _, p := range resp.Topics[0].Partitions {
			if len(p.OldStyleOffsets) > 0 { // v0
				p.Offset = p.OldStyleOffsets[0]
			}
			answers[p.Partition] = listedOffset{p.Offset, p.Timestamp, refusal(p.ErrorCode)}
		}
	}
	listed := make([]listedOffset, len(parts))
	for i, p := range parts {
		var ok bool
		if listed[i], ok = answers[p.index]; !ok {
			listed[i].err = cmp.Or(err, errOmitted)
		}
	}
	return listed
}
