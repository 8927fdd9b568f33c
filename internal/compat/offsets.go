package compat

import "github.com/twmb/franz-go/pkg/kmsg"

// raiseListOffsets answers v0, which asks for a list of segment starts, with
// the one offset that v1 gives. For the earliest and the latest that is exact.
func raiseListOffsets(req *kmsg.ListOffsetsRequest) func(*kmsg.ListOffsetsResponse) {
	type topicPartition struct {
		topic     string
		partition int32
	}
	wantsNone := map[topicPartition]bool{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if p.MaxNumOffsets <= 0 {
				wantsNone[topicPartition{t.Topic, p.Partition}] = true
			}
		}
	}
	return func(resp *kmsg.ListOffsetsResponse) {
		for _, t := range resp.Topics {
			for i := range t.Partitions {
				p := &t.Partitions[i]
				if p.ErrorCode == 0 && p.Offset >= 0 && !wantsNone[topicPartition{t.Topic, p.Partition}] {
					p.OldStyleOffsets = []int64{p.Offset}
				}
			}
		}
	}
}
