package traffic

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/checker"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/suite"
)

// Plain producers are not idempotent and never retry, so a record that is stored twice is kproxy's doing.

// beat is when the raw ones write: all at once, so that their writes meet even with no max_wait.
const beat = 100 * time.Millisecond

// startPlainProducers starts two for each partition, which may share batches.
func (tr *Traffic) startPlainProducers() {
	for partition := range int32(tr.Partitions) {
		for _, codec := range []batch.Codec{batch.None, batch.Gzip} {
			tr.startProducer(fmt.Sprintf("plain-%d-%v", partition, codec), func(p *producer) { p.plain(partition, codec) })
		}
	}
}

// plain speaks the protocol itself, since no library tells which connection a record took.
func (p *producer) plain(partition int32, codec batch.Codec) {
	leader := &kafka.Redialer{TLS: p.TLS.Config()}
	defer leader.Close()
	lost := true
	var servedAt time.Time // when the connection's latest answered writes were sent
	for connection := 0; p.pause(time.Until(time.Now().Truncate(beat).Add(beat))); {
		if lost {
			addr, ok := p.findLeader(partition)
			if !ok {
				continue
			}
			if addr != leader.Addr {
				leader.Close()
				leader.Addr = addr
				connection++
			}
		}
		sentAt := time.Now()
		refused, err := p.pipeline(leader, fmt.Sprint(p.name, " on connection ", connection), partition, codec)
		switch lost = refused || err != nil; {
		case err == nil:
			servedAt = sentAt
		case errors.Is(err, kafka.ErrNoReply):
			connection++
			p.noteCut(servedAt)
		default:
			p.fail(p.name, err)
		}
	}
}

func (tr *Traffic) noteCut(servedAt time.Time) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if servedAt.After(tr.servedBeforeCut) {
		tr.servedBeforeCut = servedAt
	}
}

// AwaitLostReply waits until a raw producer is served, and then left with no reply.
func (tr *Traffic) AwaitLostReply() {
	tr.t.Helper()
	start := time.Now()
	suite.WaitFor(tr.t, func() error {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		if !tr.servedBeforeCut.After(start) {
			return errors.New("no producer has been served and then lost a reply")
		}
		return nil
	})
}

func (p *producer) findLeader(partition int32) (addr netip.AddrPort, ok bool) {
	bootstrap := &kafka.Redialer{Addr: p.Bootstrap, TLS: p.TLS.Config()}
	defer bootstrap.Close()
	resp, err := kafka.Try[*kmsg.MetadataResponse](bootstrap, kafka.MetadataRequest(9, p.Topic))
	if err != nil {
		return addr, false
	}
	for _, b := range resp.Brokers {
		if slices.ContainsFunc(resp.Topics[0].Partitions, func(known kmsg.MetadataResponseTopicPartition) bool {
			return known.Partition == partition && known.Leader == b.NodeID
		}) {
			return netip.AddrPortFrom(netip.MustParseAddr(b.Host), uint16(b.Port)), true
		}
	}
	return addr, false
}

// pipeline has up to three writes in flight, and reports whether the broker refused any.
func (p *producer) pipeline(leader *kafka.Redialer, connection string, partition int32, codec batch.Codec) (refused bool, err error) {
	var (
		requests []kmsg.Request
		writes   [][]checker.Sent
		ends     []func(checker.Outcome)
	)
	for range 1 + p.rng.IntN(3) {
		sent, records := p.recordsFor(partition, 2)
		encoded := batch.New(batch.V2, codec, records).Encode()
		requests = append(requests, kafka.ProduceRequest(11, &kafka.Partition{Topic: p.Topic, Index: partition}, encoded))
		writes, ends = append(writes, sent), append(ends, p.beginAs(connection, sent))
	}
	replies, err := kafka.TryAll[*kmsg.ProduceResponse](leader, requests...)
	for _, end := range ends[len(replies):] {
		end(checker.UnknownInOrder)
	}
	for i, resp := range replies {
		answer := resp.Topics[0].Partitions[0]
		if refusal := kerr.ErrorForCode(answer.ErrorCode); refusal != nil {
			if !kerr.IsRetriable(refusal) || errors.Is(refusal, kerr.CorruptMessage) {
				p.fail(p.name, refusal)
			}
			refused = true
			ends[i](checker.UnknownInOrder)
			continue
		}
		for j := range writes[i] {
			writes[i][j].Offset = answer.BaseOffset + int64(j)
		}
		ends[i](checker.Acknowledged)
	}
	return refused, err
}

// recordsFor is records for one partition, as the history holds them and as they are sent.
func (p *producer) recordsFor(partition int32, most int) (sent []checker.Sent, records []batch.Record) {
	sent = p.records(most)
	for i := range sent {
		sent[i].Partition = partition
		records = append(records, sent[i].Record)
	}
	return sent, records
}

// javaPlain sends a request for each record. Its driver tells only whether all of them succeeded.
func (p *producer) javaPlain() {
	const partition = 2
	c := p.JavaProducer.Producer(p.t, client.Config{Bootstrap: p.Bootstrap, TLS: p.TLS, Topic: p.Topic, Partition: partition, Eager: true})
	defer c.Close()
	for p.pace() {
		sent, records := p.recordsFor(partition, 4)
		var ends []func(checker.Outcome)
		for i := range sent {
			ends = append(ends, p.begin(sent[i:i+1]))
		}
		if client.WriteTogether([]client.Producer{c}, [][]batch.Record{records}) != nil {
			continue // Their outcome stays unknown.
		}
		for i, end := range ends {
			sent[i].Offset = records[i].Offset
			end(checker.Acknowledged)
		}
	}
}
