package sample

import (
	"bytes"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/internal/record"
)

var kafka0100 = brokertest.Release{kmsg.ApiVersions: {}, kmsg.Produce: {Max: 2}, kmsg.Metadata: {Max: 1}, kmsg.ListOffsets: {}, kmsg.Fetch: {Max: 2}}

// deadNode is in the metadata, at an address that hangs up on every client.
const deadNode = 7

// brokerWith serves a partition of "orders" for each log; a nil one is led by
// deadNode. It also has the topics "empty" and "secret", and an internal one.
func brokerWith(t *testing.T, release brokertest.Release, logs ...[][]byte) *brokertest.Broker {
	t.Helper()
	b, dead := brokertest.Start(t, release), deadBroker(t)
	orders := kmsg.MetadataResponseTopic{Topic: new("orders")}
	for i, log := range logs {
		b.SetLog(int32(i), log...)
		orders.Partitions = append(orders.Partitions, kmsg.MetadataResponseTopicPartition{Partition: int32(i)})
		if log == nil {
			orders.Partitions[i].Leader = deadNode
		}
	}
	b.Handle(kmsg.Metadata, func(r *brokertest.Request) {
		resp := kmsg.NewPtrMetadataResponse()
		resp.Brokers = []kmsg.MetadataResponseBroker{{Host: "127.0.0.1", Port: b.Port()}, {NodeID: deadNode, Host: "127.0.0.1", Port: dead.Port()}}
		resp.Topics = []kmsg.MetadataResponseTopic{
			orders,
			{Topic: new("empty"), Partitions: orders.Partitions[:1]},
			{Topic: new("secret"), ErrorCode: kerr.TopicAuthorizationFailed.Code},
			{Topic: new("__transaction_state"), IsInternal: true},
		}
		r.Reply(resp)
	})
	b.Handle(kmsg.ListOffsets, func(r *brokertest.Request) {
		asked := r.Body.(*kmsg.ListOffsetsRequest).Topics[0]
		topic := kmsg.ListOffsetsResponseTopic{Topic: asked.Topic}
		for _, p := range asked.Partitions {
			var offset int64
			if log := logs[p.Partition]; p.Timestamp == latest && asked.Topic == "orders" && len(log) > 0 {
				offset = record.Batch(log[len(log)-1]).LastOffset() + 1
			}
			topic.Partitions = append(topic.Partitions,
				kmsg.ListOffsetsResponseTopicPartition{Partition: p.Partition, Offset: offset, OldStyleOffsets: []int64{offset}})
		}
		r.Reply(&kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{topic}})
	})
	return b
}

func deadBroker(t *testing.T) *brokertest.Broker {
	t.Helper()
	b := brokertest.Start(t, brokertest.Kafka4())
	b.Handle(kmsg.ApiVersions, func(r *brokertest.Request) { r.Conn.Close() })
	return b
}

func dial(t *testing.T, bootstrap ...string) *Cluster {
	t.Helper()
	c, err := Dial(t.Context(), bootstrap, Access{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func orders(t *testing.T, c *Cluster) Source { return c.Topics(t.Context(), []string{"orders"})[0] }

func TestTheSampleIsTheNewestBatchesOfSeveralPartitions(t *testing.T) {
	for name, release := range map[string]brokertest.Release{"0.10.0": kafka0100, "4": brokertest.Kafka4()} {
		t.Run(name, func(t *testing.T) {
			logs := [][][]byte{logOf(0, 1000), logOf(0, 3000), {}, logOf(0, 2000)}
			s := mustRead(t, orders(t, dial(t, brokerWith(t, release, logs...).Addr())))
			wantNotes(t, s, "full after 2 of the 3 partitions")
			if len(s.Runs) != 2 || s.Runs[0].Partition != 1 || s.Runs[1].Partition != 3 || len(s.Runs[0].Batches)+len(s.Runs[1].Batches) > testLimit {
				t.Fatalf("got %d runs, want the two fullest partitions, within the limit", len(s.Runs))
			}
			for _, r := range s.Runs {
				log := slices.Concat(logs[r.Partition]...)
				if newest := log[len(log)-minRunBytes*11/10:]; len(r.Batches) < minRunBytes*9/10 || !bytes.Contains(newest, r.Batches) {
					t.Errorf("partition %d: %d bytes from offset %d are not the end of its log", r.Partition, len(r.Batches), record.Batch(r.Batches).Offset())
				}
			}
		})
	}
}

func TestOddLogsAreReadWhole(t *testing.T) {
	huge := batchtest.Record{Value: batchtest.Noise(rand.New(rand.NewPCG(1, 2)), 2<<20)}
	for name, log := range map[string][][]byte{
		"a batch above the limit": {batchtest.Message(1, codec.None, huge)},
		"compacted":               slices.Concat(logOf(0, 3), logOf(1_000_000, 3), logOf(9_000_000, 1)),
		"three formats": {
			batchtest.Legacy(0, codec.Gzip, batchtest.Text(0, 5)), batchtest.Legacy(1, codec.LZ4, batchtest.Text(5, 5)),
			logOf(10, 1)[0], batchtest.Marker(20, 1),
		},
	} {
		for _, release := range []brokertest.Release{kafka0100, brokertest.Kafka4()} {
			s := mustRead(t, orders(t, dial(t, brokerWith(t, release, log).Addr())))
			if !bytes.Equal(s.Runs[0].Batches, slices.Concat(log...)) {
				t.Errorf("%s: got %d bytes of %d", name, len(s.Runs[0].Batches), len(slices.Concat(log...)))
			}
		}
	}
}

func TestNoRequestCouldCreateATopic(t *testing.T) {
	for _, release := range []brokertest.Release{kafka0100, brokertest.Kafka4()} {
		b := brokerWith(t, release, logOf(0, 1))
		sources := dial(t, b.Addr()).Topics(t.Context(), []string{"absent", "orders"})
		wantFailure(t, sources[0], "no such topic")
		mustRead(t, sources[1])
		for _, r := range b.Requests(kmsg.Metadata) {
			if req := r.Body.(*kmsg.MetadataRequest); len(req.Topics) > 0 && (r.Version < 4 || req.AllowAutoTopicCreation) {
				t.Errorf("Metadata v%d names %s and lets the broker create it", r.Version, *req.Topics[0].Topic)
			}
		}
	}
}

func TestEachBadTopicHasItsCause(t *testing.T) {
	b := brokerWith(t, brokertest.Kafka4(), logOf(0, 1))
	c := dial(t, b.Addr())
	all, err := c.AllTopics(t.Context())
	if err != nil || len(all) != 3 {
		t.Fatalf("got %+v, %v; want empty, orders and secret", all, err)
	}
	wantFailure(t, all[0], "the topic is empty")
	wantFailure(t, all[2], "needs Describe and Read")
	wantFailure(t, c.Topics(t.Context(), []string{"a,b"})[0], "not a topic's name")
	mustRead(t, all[1])

	b.Answer(&kmsg.FetchResponse{Topics: []kmsg.FetchResponseTopic{{
		Topic: "orders", Partitions: []kmsg.FetchResponseTopicPartition{{ErrorCode: kerr.TopicAuthorizationFailed.Code}},
	}}})
	wantFailure(t, all[1], "needs Describe and Read")
}

func TestADeadBrokerCostsOnlyItsPartitions(t *testing.T) {
	b := brokerWith(t, brokertest.Kafka4(), logOf(0, 1), nil)
	s := mustRead(t, orders(t, dial(t, deadBroker(t).Addr(), b.Addr())))
	wantNotes(t, s, "1 of the 2 partitions could not be read; partition 1: broker 7")
	if !s.Flawed {
		t.Error("the sample is not marked as flawed")
	}
}

func TestAClusterThatIsDownIsOneLine(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l.Close()
	_, err = Dial(t.Context(), []string{l.Addr().String()}, Access{})
	if err == nil || !strings.HasPrefix(err.Error(), "cannot reach Kafka at "+l.Addr().String()+": ") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v", err)
	}
}
