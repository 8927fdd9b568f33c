//go:build e2e

package bench

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

// producer holds Produce requests, to be sent round and round. Each one's index is its correlation id.
type producer struct {
	version int16
	frames  []encoded
}

// newProducer starts each partition at another batch, so that no two logs have
// the same bytes at the same offset, which a cache would notice.
func newProducer(version int16, partitions []*kafka.Partition, batches []encoded) producer {
	p := producer{version: version}
	for i := range batches {
		var frame encoded
		req := kafka.ProduceRequest(version, partitions[0], nil)
		req.Topics[0].Partitions = nil
		for j, partition := range partitions {
			b := batches[(i+j)%len(batches)]
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition.Index, Records: b.bytes})
			frame.add(b.work)
		}
		frame.bytes = formatter.AppendRequest(nil, req, int32(i))
		p.frames = append(p.frames, frame)
	}
	return p
}

// pump keeps up to depth requests in flight, from frame first on, while more allows another.
func (p producer) pump(c *conn, first, depth int, more func(sent int) bool) (done work, err error) {
	resp := &kmsg.ProduceResponse{Version: p.version}
	for sent, answered := 0, 0; ; answered++ {
		for ; sent-answered < depth && more(sent); sent++ {
			if err := c.send(p.frames[(first+sent)%len(p.frames)].bytes); err != nil {
				return done, err
			}
		}
		if answered == sent {
			return done, nil
		}
		id := (first + answered) % len(p.frames)
		if err := c.receive(int32(id), resp); err != nil {
			return done, err
		}
		for _, answer := range resp.Topics[0].Partitions {
			if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
				return done, err
			}
		}
		done.add(p.frames[id].work)
	}
}

// producing returns a side that floods a topic of its own.
func (r *run) producing(via route, l load, topicConfig map[string]string) *side {
	cluster := latest(r)
	partitions := r.topic(cluster, l.partitions, topicConfig)
	p := newProducer(produceVersion, partitions, r.batches(l.size, l.from))
	conns, broker := r.dial(via, l.conns, partitions[0].Topic), kafka.Dial(r, cluster.Addr())
	var acknowledged int64
	return &side{
		via: via,
		turn: func() work {
			end := time.Now().Add(r.turn)
			return r.together(conns, func(i int, c *conn) (work, error) {
				return p.pump(c, i, inFlight, func(sent int) bool { return sent == 0 || time.Now().Before(end) })
			})
		},
		verify: func(done work) {
			acknowledged += done.records
			var stored int64
			for _, partition := range partitions {
				end := kafka.Do[*kmsg.ListOffsetsResponse](broker, kafka.ListOffsetsRequest(5, partition, kafka.LatestOffset)).Topics[0].Partitions[0].Offset
				stored += end
				r.wantBatch(broker.Fetch(kafka.FetchRequest(namedFetchVersion, partition, end-1)), batch.V2, l.to)
			}
			if stored != acknowledged {
				r.Fatalf("%d records were acknowledged, and %d stored", acknowledged, stored)
			}
		},
	}
}
