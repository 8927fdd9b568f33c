//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

func TestUnacknowledgedProducesAreStoredAndLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	const (
		rounds, perRound = 100, 1000
		warmUpRounds     = 20
		allowedGrowth    = 1 << 20 // 13 bytes for each later request
	)
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	proxy := kproxy.Start(t, cluster.Addr(), "admin: {pprof: true}\nmetrics: {estimate: false}") // Estimates come and go by megabytes.
	conn := kafka.Dial(t, proxy.Addr)                                                            // Its client id is null, as is each transactional id.

	var sent []batch.Record
	produce := func(acks int16) {
		version := int16(len(sent) % 14)
		format := formatFor(kmsg.Produce, version)
		record := batch.Record{Timestamp: batch.NoTimestamp, Value: fmt.Append(nil, len(sent))}
		req := kafka.ProduceRequest(version, p, batch.New(format, batch.None, []batch.Record{record}).Encode())
		req.Acks = acks
		conn.Send(req)
		sent = append(sent, record)
	}
	var warm float64
	for round := range rounds {
		for range perRound {
			produce(0)
		}
		produce(1)
		conn.Send(kafka.MetadataRequest(12, p.Topic))
		// Receive checks correlation ids, so a reply to acks=0 would fail here.
		answer := kafka.Receive[*kmsg.ProduceResponse](conn).Topics[0].Partitions[0]
		wantEqual(t, "offset of the acknowledged record", answer.BaseOffset, int64(len(sent)-1))
		wantEqual(t, "topic in Metadata", kafka.Receive[*kmsg.MetadataResponse](conn).Topics[0].TopicID, p.TopicID)
		if round == warmUpRounds {
			warm = proxy.LiveHeap(t)
		}
	}

	wantRecords(t, "stored", batch.Records(p.Stored(t)), batch.At(0, sent))
	proxy.AwaitMetric(t, "kproxy_memory_used_bytes", 0)
	if growth := proxy.LiveHeap(t) - warm; growth > allowedGrowth {
		t.Errorf("the heap grew by %.0f bytes", growth)
	}
}

func TestPipelinedRequestsAreAnsweredInOrderAfterAHalfClose(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	conn := kafka.Dial(t, kproxy.Start(t, cluster.Addr(), recompressing).Addr)

	// Rewritten, translated and untouched requests take turns.
	records := batch.Sample(20)
	for i := range records {
		conn.Send(kafka.ProduceRequest(9, p, batch.New(batch.V2, batch.Gzip, records[i:i+1]).Encode()))
		conn.Send(kafka.FetchRequest(3, p, int64(i)))
		conn.Send(kafka.ListOffsetsRequest(5, p, kafka.LatestOffset))
	}
	conn.CloseWrite()

	for i := range records {
		wantEqual(t, "base offset", kafka.Receive[*kmsg.ProduceResponse](conn).Topics[0].Partitions[0].BaseOffset, int64(i))
		fetched := kafka.Batches(t, kafka.Receive[*kmsg.FetchResponse](conn).Topics[0].Partitions[0])
		wantBatches(t, "fetched", fetched, batch.V1, batch.LZ4, batch.V1.Keep(records[i:i+1]))
		wantEqual(t, "end of the log", kafka.Receive[*kmsg.ListOffsetsResponse](conn).Topics[0].Partitions[0].Offset, int64(i+1))
	}
	conn.AwaitClose()
}

// impatientBroker soon closes a connection that is idle.
var impatientBroker = suite.Shared(func(t testing.TB) *kafka.Cluster {
	return kafka.Start(t, kafka.Options{
		Version: kafka.Latest, Brokers: 1,
		Settings: map[string]string{"connections.max.idle.ms": "5000"},
	})
})

func TestBrokersIdleLimitClosesTheClientAndNothingElse(t *testing.T) {
	t.Parallel()
	cluster := impatientBroker(t)
	proxy := kproxy.Start(t, cluster.Addr(), logsOnly)

	// These need what kproxy asks for itself: the broker's versions, and a topic's name.
	useNewTopic := func() *kafka.Conn {
		p, records := cluster.CreateTopic(t, kafka.TopicSpec{Prefix: "logs"})[0], batch.V0.Keep(batch.Sample(10))
		conn := kafka.Dial(t, proxy.Addr)
		conn.MustProduce(0, p, batch.New(batch.V0, batch.None, records).Encode())
		wantBatches(t, "fetched by id", conn.ReadLog(13, p), batch.V2, batch.Snappy, records)
		return conn
	}
	conn := useNewTopic()

	// A direct connection that fell idle later shows when the broker has acted.
	direct := kafka.Dial(t, cluster.Addr())
	kafka.Do[*kmsg.MetadataResponse](direct, kafka.MetadataRequest(9))
	direct.AwaitClose()
	start := time.Now()
	conn.AwaitClose()
	if late := time.Since(start); late > 3*time.Second {
		t.Errorf("the client was closed %v after the broker closed", late)
	}

	useNewTopic()
}

func TestWaitingForTheBrokerIsNotAStall(t *testing.T) {
	t.Parallel()
	const stallTimeout, brokerWait = 500 * time.Millisecond, 2 * time.Second
	cluster := oneBroker(t)
	p := cluster.NewPartition(t)
	proxy := kproxy.Start(t, cluster.Addr(), fmt.Sprintf("limits: {stall_timeout: %v}\n%s", stallTimeout, recompressing))
	slowly := func(t *testing.T, req kmsg.Request) kmsg.Response {
		start := time.Now()
		resp := kafka.Do[kmsg.Response](kafka.Dial(t, proxy.Addr), req)
		if took := time.Since(start); took <= stallTimeout {
			t.Fatalf("answered in %v, without waiting", took)
		}
		return resp
	}

	for _, version := range []int16{3, 12} {
		t.Run(fmt.Sprint("Fetch v", version), func(t *testing.T) {
			t.Parallel()
			req := kafka.FetchRequest(version, p, 0)
			req.MinBytes, req.MaxWaitMillis = 1, int32(brokerWait.Milliseconds())
			kafka.MustSucceed(t, "fetch", slowly(t, req).(*kmsg.FetchResponse).Topics[0].Partitions[0].ErrorCode)
		})
	}
	t.Run("JoinGroup", func(t *testing.T) {
		t.Parallel()
		join := joinGroupRequest(3, cluster.NewGroup(t))
		join.RebalanceTimeoutMillis = int32(brokerWait.Milliseconds())
		// The second member waits for the first, which never joins again.
		kafka.MustSucceed(t, "first member", kafka.Do[*kmsg.JoinGroupResponse](kafka.Dial(t, proxy.Addr), join).ErrorCode)
		kafka.MustSucceed(t, "second member", slowly(t, join).(*kmsg.JoinGroupResponse).ErrorCode)
	})
}
