package crowd

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

// Idle opens connections that make a client's first requests, and then stay silent until Stop.
func Idle(t testing.TB, route Route, count int) *Crowd {
	t.Helper()
	return start(t, count, func(m *member) error {
		c, err := route.open(m.ctx)
		if err != nil {
			return err
		}
		m.ready()
		_, err = c.receive()
		return err
	})
}

// Metadata has clients ask all at once for the topics. The first client decodes its reply.
func Metadata(t testing.TB, route Route, count int, topics []string) *Crowd {
	t.Helper()
	const version = 12
	request := route.encode(kafka.MetadataRequest(version, topics...))
	return start(t, count, func(m *member) error {
		c, err := route.open(m.ctx)
		if err != nil {
			return err
		}
		m.ready()
		reply, err := c.ask(request)
		if err != nil || m.index > 0 {
			return err
		}
		resp := kmsg.MetadataResponse{Version: version}
		if err := resp.ReadFrom(reply[flexibleHeader:]); err != nil || len(resp.Topics) != len(topics) {
			return fmt.Errorf("a reply has %d topics of %d, and the error %w", len(resp.Topics), len(topics), err)
		}
		return nil
	})
}

// Names returns topic names with a prefix that no other has.
func Names(prefix string, count int) []string {
	names, unique := make([]string, count), kafka.TopicName(prefix)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", unique, i)
	}
	return names
}

// FetchRules returns a configuration with that many rules. Only the last matches any topic.
func FetchRules(count int) string {
	var yaml strings.Builder
	yaml.WriteString("rules:\n")
	for i := range count - 1 {
		fmt.Fprintf(&yaml, "- {topics: ['team-%d-*'], fetch: {codec: gzip}}\n", i)
	}
	return yaml.String() + "- {topics: ['*-*'], fetch: {codec: lz4}}\n"
}

// WideFetcher connects a consumer of many topics, which has no session. It returns a function that makes fetches.
func WideFetcher(t testing.TB, route Route, topics []string) func(times int) {
	t.Helper()
	const lastByName = 12
	req := kafka.FetchRequest(lastByName, &kafka.Partition{}, 0)
	partitions := req.Topics[0].Partitions
	req.Topics = nil
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: topic, Partitions: partitions})
	}
	conn := kafka.Dial(t, route.Addr)
	return func(times int) {
		t.Helper()
		for range times {
			if got := len(kafka.Do[*kmsg.FetchResponse](conn, req).Topics); got != len(topics) {
				t.Fatalf("a reply has %d topics of %d", got, len(topics))
			}
		}
	}
}

// Bombs are batches that expand to 80 MiB: one that is stored, and one for old producers to send.
type Bombs struct {
	// Stored holds the first, and Empty must never get the second.
	Stored, Empty *kafka.Partition

	unsent []byte
}

var encodedBombs = sync.OnceValues(func() (zstd, gzip []byte) {
	huge := []batch.Record{{Timestamp: batch.Sample(1)[0].Timestamp, Value: make([]byte, 80<<20)}}
	return batch.New(batch.V2, batch.Zstd, huge).Encode(), batch.New(batch.V1, batch.Gzip, huge).Encode()
})

// NewBombs creates their partitions.
func NewBombs(t testing.TB, cluster *kafka.Cluster) Bombs {
	t.Helper()
	zstd, gzip := encodedBombs()
	b := Bombs{cluster.NewPartition(t), cluster.NewPartition(t), gzip}
	kafka.Dial(t, cluster.Addr()).MustProduce(produceVersion, b.Stored, zstd)
	return b
}

// Drop has eight old producers and eight old consumers ask at once for what
// kproxy must refuse to convert. It returns a producer's connection.
func (b Bombs) Drop(t testing.TB, route Route) *kafka.Conn {
	t.Helper()
	var producers, consumers []*kafka.Conn
	for range 8 {
		producer, consumer := kafka.Dial(t, route.Addr), kafka.Dial(t, route.Addr)
		producer.Send(kafka.ProduceRequest(2, b.Empty, b.unsent))
		consumer.Send(kafka.FetchRequest(OldFetch, b.Stored, 0))
		producers, consumers = append(producers, producer), append(consumers, consumer)
	}
	for i := range producers {
		produced := kafka.Receive[*kmsg.ProduceResponse](producers[i]).Topics[0].Partitions[0].ErrorCode
		fetched := kafka.Receive[*kmsg.FetchResponse](consumers[i]).Topics[0].Partitions[0].ErrorCode
		if produced != kerr.MessageTooLarge.Code || fetched != kerr.UnknownServerError.Code {
			t.Errorf("Produce got error %d and Fetch %d, want %d and %d", produced, fetched, kerr.MessageTooLarge.Code, kerr.UnknownServerError.Code)
		}
	}
	if stored := len(b.Empty.Stored(t)); stored > 0 {
		t.Errorf("%d bombs were stored", stored)
	}
	return producers[0]
}
