//go:build e2e

package bench

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

// flatOut is a rate with no pace.
const flatOut = 0

// rawWriters are connections with one record to a request and one request in
// flight. They take turns, so that rate records a second are spread evenly.
func (r *run) rawWriters(conns int, rate float64) writers {
	return func(via route, partitions []*kafka.Partition) func(time.Duration) []ack {
		all, led := r.dialLeaders(via, conns, partitions)
		first := 0 // Each turn goes on in the data.
		return func(length time.Duration) []ack {
			acks, start := make([][]ack, conns), time.Now()
			r.together(all, func(i int, c *conn) (work, error) {
				for n := i; ; n += conns {
					due := time.Since(start)
					if rate != flatOut {
						due = time.Duration(float64(n) / rate * float64(time.Second))
					}
					if due >= length {
						return work{}, nil
					}
					time.Sleep(time.Until(start.Add(due)))
					a, err := c.writeOne(led[i][n%len(led[i])], r.data.Values[(first+n)%len(r.data.Values)])
					if err != nil {
						return work{}, err
					}
					acks[i] = append(acks[i], a)
				}
			})
			done := slices.Concat(acks...)
			first += len(done)
			return done
		}
	}
}

// dialLeaders shares connections out among the leaders, and returns the partitions that each can write.
func (r *run) dialLeaders(via route, n int, partitions []*kafka.Partition) (conns []*conn, led [][]*kafka.Partition) {
	topic := partitions[0].Topic
	r.dial(via, 1, topic)[0].Close() // kproxy listens for a broker once it has seen it.
	for i := range n {
		leader := partitions[i%len(partitions)].Leader()
		if via.addr = leader.Addr; via.proxy != nil {
			via.addr = via.proxy.Broker(leader.ID)
		}
		conns = append(conns, r.dial(via, 1, topic)...)
		led = append(led, slices.DeleteFunc(slices.Clone(partitions), func(p *kafka.Partition) bool { return p.Leader() != leader }))
	}
	return conns, led
}

// writeOne encodes its request anew, since a timestamp that never changed would compress too well.
func (c *conn) writeOne(p *kafka.Partition, value []byte) (ack, error) {
	records := []batch.Record{{Timestamp: time.Now().UnixMilli(), Value: value}}
	frame := formatter.AppendRequest(nil, kafka.ProduceRequest(namedProduceVersion, p, batch.New(batch.V2, batch.None, records).Encode()), 0)
	resp := &kmsg.ProduceResponse{Version: namedProduceVersion}
	start := time.Now()
	if err := c.send(frame); err != nil {
		return ack{}, err
	}
	if err := c.receive(0, resp); err != nil {
		return ack{}, err
	}
	answer := resp.Topics[0].Partitions[0]
	return ack{p.Index, answer.BaseOffset, value, time.Since(start)}, kerr.ErrorForCode(answer.ErrorCode)
}
