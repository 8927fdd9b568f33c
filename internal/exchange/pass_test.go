package exchange

import (
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/internal/budget"
	"kproxy/internal/compat"
	"kproxy/internal/metrics"
	"kproxy/internal/wire"
	"kproxy/rewrite"
)

func TestPassTakesOnlyWhatIsLikeARequestThatHandleHasPassedOn(t *testing.T) {
	batch := batchtest.V2(codec.Gzip, batchtest.Text(0, 3))
	usual, elsewhere := brokertest.Produce(9, batch), brokertest.Produce(9, batch)
	elsewhere.Topics[0].Topic = "not-yet-accepted"
	s := &script{T: t, account: budget.NewAccount(1 << 30), versions: compat.VersionsOf(brokertest.Kafka4().Listing())}
	shared := &Shared{Rewriter: rewrite.New(rewrite.Limits{}), Router: s, Metrics: metrics.New(nil, metrics.Options{MaxTopics: 10}), MaxFrameBytes: 1 << 20}
	shared.Apply(Settings{})
	session, now := shared.NewSession(s, netip.IPv6Loopback(), slog.New(slog.DiscardHandler)), time.Now()
	expect := func(what string, req kmsg.Request, at time.Time, wantReply, wantTaken bool) {
		t.Helper()
		s.request = brokertest.RequestFrame(1, nil, req)
		s.header, _ = wire.ParseHeader(s.request, "")
		if reply, taken := session.Pass(s.header, s.request, at); taken != wantTaken || taken && reply != wantReply {
			t.Errorf("%s: taken %v, needing a reply %v", what, taken, reply)
		}
	}

	expect("the first", usual, now, false, false)
	acknowledged := brokertest.Acknowledge(usual)
	acknowledged.Version = usual.Version
	s.reply = brokertest.ReplyFrame(1, acknowledged)
	if err := session.Handle(s.header); err != nil {
		t.Fatal(err)
	}
	expect("the second", usual, now, true, true)
	expect("acks=0", brokertest.OneWay(9, batch), now, false, true)
	for what, req := range map[string]kmsg.Request{
		"another version": brokertest.Produce(8, batch),
		"another topic":   elsewhere,
		"two batches":     brokertest.Produce(9, batch, slices.Concat(batch, batch)),
		"a fragment":      brokertest.Produce(9, batch[:len(batch)-1]),
		"an old format":   brokertest.Produce(9, batchtest.Legacy(1, codec.Gzip, batchtest.Text(0, 3))),
		"a Fetch":         brokertest.Fetch(9, 0),
	} {
		expect(what, req, now, false, false)
	}
	expect("later", usual, now.Add(time.Hour), false, false)
	shared.Apply(Settings{})
	expect("after a reload", usual, now, false, false)
}
