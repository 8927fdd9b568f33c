package proxy_test

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
	"kproxy/rewrite"
)

// mergeRig has a broker that keeps a log.
type mergeRig struct {
	*rig
	mu   sync.Mutex
	logs map[int32][]batchtest.Record
	// judge, unless nil, may give a batch an error, and say that it is stored all the same.
	judge func(b batchtest.Batch, reply *kmsg.ProduceResponseTopicPartition) (stored bool)
	// after, unless nil, may change a reply, or withhold it.
	after func(req *brokertest.Request, resp *kmsg.ProduceResponse) (reply bool)
	// gate holds up the request with the record "hold".
	gate, held chan struct{}
}

func merging(target rewrite.Target, wait time.Duration) proxy.Options {
	target.Merge = rewrite.MergeNonIdempotent
	return proxy.Options{Rules: []proxy.Rule{{Produce: &target, ProduceMaxWait: wait}}}
}

func startMerging(t *testing.T, o proxy.Options) *mergeRig { return withLog(start(t, o)) }

func withLog(base *rig) *mergeRig {
	r := &mergeRig{rig: base, logs: map[int32][]batchtest.Record{}}
	r.broker.Handle(kmsg.Produce, r.store)
	return r
}

func (r *mergeRig) store(req *brokertest.Request) {
	body := req.Body.(*kmsg.ProduceRequest)
	resp := brokertest.Acknowledge(body)
	r.mu.Lock()
	for i, t := range body.Topics {
		for j, p := range t.Partitions {
			reply := &resp.Topics[i].Partitions[j]
			batches, err := batchtest.Decode(p.Records)
			if err != nil || len(batches) != 1 {
				reply.ErrorCode = kerr.CorruptMessage.Code
				continue
			}
			b := batches[0]
			if gate, held := r.gate, r.held; string(b.Records[0].Value) == "hold" {
				r.mu.Unlock()
				close(held)
				<-gate
				r.mu.Lock()
			}
			if r.judge == nil || r.judge(b, reply) {
				reply.BaseOffset = int64(len(r.logs[p.Partition]))
				r.logs[p.Partition] = append(r.logs[p.Partition], b.Records...)
			}
		}
	}
	reply := body.Acks != 0 && (r.after == nil || r.after(req, resp))
	if r.mu.Unlock(); reply {
		req.Reply(resp)
	}
}

func (r *mergeRig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

// holdPartition is where hold writes.
const holdPartition = 99

// hold keeps c's group busy, so that the writes which follow queue up.
func (r *mergeRig) hold(c *brokertest.Client, version int16) (release func()) {
	gate, held := make(chan struct{}), make(chan struct{})
	r.locked(func() { r.gate, r.held = gate, held })
	req := write(holdPartition, "hold")
	if req.Version = version; version < 3 {
		req.Topics[0].Partitions[0].Records = batchtest.Legacy(1, codec.None, records("hold"))
	}
	r.queue(c, req)
	<-held
	release = sync.OnceFunc(func() { close(gate) })
	r.Cleanup(release)
	return release
}

// queue returns once the proxy has taken the requests.
func (r *mergeRig) queue(c *brokertest.Client, requests ...kmsg.Request) {
	r.Helper()
	before := r.metric("requests_total", "api=Produce")
	c.Send(requests...)
	r.await(before+len(requests), "requests_total", "api=Produce")
}

// together has each write come on a connection of its own, and all be queued at once.
func (r *mergeRig) together(writes ...*kmsg.ProduceRequest) (clients []*brokertest.Client) {
	r.Helper()
	defer r.hold(r.dial(), writes[0].Version)()
	for _, w := range writes {
		clients = append(clients, r.dial())
		r.queue(clients[len(clients)-1], w)
	}
	return clients
}

// values returns a partition's, with spaces between them.
func (r *mergeRig) values(partition int32) string {
	var values []string
	r.locked(func() {
		for _, record := range r.logs[partition] {
			values = append(values, strings.TrimRight(string(record.Value), "."))
		}
	})
	return strings.Join(values, " ")
}

// sent returns the batches that the broker got for a partition, stored or not.
func (r *mergeRig) sent(partition int32) (batches []batchtest.Batch) {
	for _, req := range r.broker.Requests(kmsg.Produce) {
		for _, t := range req.Body.(*kmsg.ProduceRequest).Topics {
			for _, p := range t.Partitions {
				if p.Partition == partition {
					batches = append(batches, batchtest.Batches(r.T, p.Records)...)
				}
			}
		}
	}
	return batches
}

func (r *mergeRig) notMerged(reason string) int {
	return r.metric("merge_skipped_total", "reason="+reason)
}

const someTime = 1_700_000_000_000

func records(values ...string) (list []batchtest.Record) {
	for i, v := range values {
		list = append(list, batchtest.Record{Offset: int64(i), Timestamp: someTime, Value: []byte(v)})
	}
	return list
}

// padded is a value of n bytes that values shows without its padding.
func padded(value string, n int) string { return value + strings.Repeat(".", n-len(value)) }

func idempotent(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch, b.FirstSequence = 7, 0, 0 }

func writeOf(partition int32, batch []byte) *kmsg.ProduceRequest {
	req := brokertest.Produce(9, batch)
	req.Topics[0].Partitions[0].Partition = partition
	return req
}

func write(partition int32, values ...string) *kmsg.ProduceRequest {
	return writeOf(partition, batchtest.V2(codec.None, records(values...)))
}

func ack(c *brokertest.Client) kmsg.ProduceResponseTopicPartition {
	return c.Receive().(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}

// acked checks the next reply's error code and offset.
func acked(t *testing.T, c *brokertest.Client, code int16, offset int64) {
	t.Helper()
	got := ack(c)
	equal(t, "error code and offset", [2]int64{int64(got.ErrorCode), got.BaseOffset}, [2]int64{int64(code), offset})
}

// refuseBad refuses a batch with a value that begins with "bad", and names those records if told to.
func refuseBad(code int16, name bool) func(batchtest.Batch, *kmsg.ProduceResponseTopicPartition) bool {
	return func(b batchtest.Batch, reply *kmsg.ProduceResponseTopicPartition) bool {
		for i, record := range b.Records {
			if !strings.HasPrefix(string(record.Value), "bad") {
				continue
			}
			if reply.ErrorCode, reply.BaseOffset = code, -1; name {
				reply.ErrorRecords = append(reply.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: int32(i)})
			}
		}
		return reply.ErrorCode == 0
	}
}
