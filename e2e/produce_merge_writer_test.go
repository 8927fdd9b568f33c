//go:build e2e

package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// rawWriter is a connection that enters all that is acknowledged in a ledger, and never retries.
type rawWriter struct {
	*kafka.Conn
	name    string
	version int16
	sent    []rawWrite
}

type rawWrite struct {
	to      *ledger
	records []batch.Record
}

// newWriters returns n writers with one client id, named "team/0" and so on.
func newWriters(team string, n int, dial func() *kafka.Conn) (writers []*rawWriter) {
	for i := range n {
		w := &rawWriter{Conn: dial(), name: fmt.Sprint(team, "/", i), version: 11}
		w.ClientID = new("writer")
		writers = append(writers, w)
	}
	return writers
}

func dialWriters(t *testing.T, addr netip.AddrPort, team string, n int) []*rawWriter {
	t.Helper()
	return newWriters(team, n, func() *kafka.Conn { return kafka.Dial(t, addr) })
}

func (s sharing) teams() map[string]int {
	writers := map[string]int{}
	for writer := range s {
		team, _, _ := strings.Cut(writer, "/")
		writers[team]++
	}
	return writers
}

func acrossTeams(s sharing) bool { return len(s.teams()) > 1 }

// within matches a batch that several writers of a team share.
func within(team string) func(sharing) bool {
	return func(s sharing) bool { return s.teams()[team] > 1 }
}

func (w *rawWriter) send(to *ledger, records []batch.Record) {
	to.t.Helper()
	format := formatFor(kmsg.Produce, w.version)
	records = format.Keep(records)
	w.Send(kafka.ProduceRequest(w.version, to.Partition, batch.New(format, batch.None, records).Encode()))
	w.sent = append(w.sent, rawWrite{to, records})
}

// receive reads the reply to the oldest write, which may be a refusal.
func (w *rawWriter) receive() (answer kmsg.ProduceResponseTopicPartition, throttleMillis int32) {
	write := w.sent[0]
	write.to.t.Helper()
	w.sent = w.sent[1:]
	resp := kafka.Receive[*kmsg.ProduceResponse](w.Conn)
	if answer = resp.Topics[0].Partitions[0]; answer.ErrorCode == 0 {
		write.to.note(w.name, batch.At(answer.BaseOffset, write.records)...)
	}
	return answer, resp.ThrottleMillis
}

// sendEach has each writer send two records.
func sendEach(to *ledger, writers []*rawWriter) {
	to.t.Helper()
	for _, w := range writers {
		w.send(to, keyedSample(2))
	}
}

// wantAcknowledged reads the replies to all writes.
func wantAcknowledged(t *testing.T, writers ...*rawWriter) {
	t.Helper()
	for _, w := range writers {
		for len(w.sent) > 0 {
			answer, _ := w.receive()
			kafka.MustSucceed(t, "a write of "+w.name, answer.ErrorCode)
		}
	}
}

// round returns a step in which all writers write at once, and must succeed.
func round(to *ledger, writers []*rawWriter) func() {
	return func() {
		to.t.Helper()
		sendEach(to, writers)
		wantAcknowledged(to.t, writers...)
	}
}

// keyedSample returns records that a compacted topic takes and keeps.
func keyedSample(n int) []batch.Record {
	records := batch.Sample(n)
	for i, r := range records {
		records[i].Key = fmt.Appendf(nil, "%s%.20s", r.Key, r.Value)
	}
	return records
}

// withoutStall repeats attempt until none of its writes has gone unmerged for a stalled broker.
// kproxy stops merging when one takes a quarter of a second, which happens on a crowded machine.
func withoutStall(t *testing.T, proxy *kproxy.Proxy, attempt func()) {
	t.Helper()
	suite.WaitFor(t, func() error {
		before := stalledWrites(t, proxy)
		attempt()
		return stallSince(t, proxy, before)
	})
}

// stallSince returns an error if stalledWrites has risen above before.
func stallSince(t *testing.T, proxy *kproxy.Proxy, before float64) error {
	t.Helper()
	if n := stalledWrites(t, proxy) - before; n > 0 {
		return fmt.Errorf("the broker was too slow for %v writes", n)
	}
	return nil
}

func stalledWrites(t *testing.T, proxy *kproxy.Proxy) float64 {
	t.Helper()
	return proxy.Metric(t, "kproxy_merge_skipped_total reason=busy") + proxy.Metric(t, "kproxy_merge_skipped_total reason=no_connection")
}
