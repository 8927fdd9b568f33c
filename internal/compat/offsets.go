package compat

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type topicPartition struct {
	topic     string
	partition int32
}

// raiseListOffsets answers v0, which asks for a list of segment starts, with
// the one offset that v1 gives. For the earliest and the latest that is exact.
func raiseListOffsets(req *kmsg.ListOffsetsRequest, _ int16) func(*kmsg.ListOffsetsResponse) {
	wantsNone := partitionsWhere(req, func(p *kmsg.ListOffsetsRequestTopicPartition) bool { return p.MaxNumOffsets <= 0 })
	return eachOffset(func(tp topicPartition, p *kmsg.ListOffsetsResponseTopicPartition) {
		if p.ErrorCode == 0 && p.Offset >= 0 && !wantsNone[tp] {
			p.OldStyleOffsets = []int64{p.Offset}
		}
	})
}

// lowerListOffsets drops the isolation level, which means nothing to a broker
// without transactions. A broker with only v0 has no time index either, and a
// segment's start must not pass for the first record after a time.
func lowerListOffsets(req *kmsg.ListOffsetsRequest, to int16) func(*kmsg.ListOffsetsResponse) {
	const latest, earliest = -1, -2
	if to > 0 {
		return nil
	}
	byTime := partitionsWhere(req, func(p *kmsg.ListOffsetsRequestTopicPartition) bool {
		p.MaxNumOffsets = 1
		return p.Timestamp != latest && p.Timestamp != earliest
	})
	return eachOffset(func(tp topicPartition, p *kmsg.ListOffsetsResponseTopicPartition) {
		switch {
		case p.ErrorCode != 0:
		case byTime[tp]:
			p.ErrorCode = kerr.UnsupportedForMessageFormat.Code
		case len(p.OldStyleOffsets) > 0:
			p.Offset = p.OldStyleOffsets[0]
		}
	})
}

func partitionsWhere(req *kmsg.ListOffsetsRequest, test func(*kmsg.ListOffsetsRequestTopicPartition) bool) map[topicPartition]bool {
	found := map[topicPartition]bool{}
	for _, t := range req.Topics {
		for i := range t.Partitions {
			if test(&t.Partitions[i]) {
				found[topicPartition{t.Topic, t.Partitions[i].Partition}] = true
			}
		}
	}
	return found
}

func eachOffset(edit func(topicPartition, *kmsg.ListOffsetsResponseTopicPartition)) func(*kmsg.ListOffsetsResponse) {
	return func(resp *kmsg.ListOffsetsResponse) {
		for _, t := range resp.Topics {
			for i := range t.Partitions {
				edit(topicPartition{t.Topic, t.Partitions[i].Partition}, &t.Partitions[i])
			}
		}
	}
}
