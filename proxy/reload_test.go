package proxy_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
	"kproxy/rewrite"
)

func TestReloadedRulesApplyFromTheNextRequest(t *testing.T) {
	t.Parallel()
	r := start(t, fetching(to(codec.Gzip)))
	r.broker.SetLog(0, text(codec.None, 0, 100))
	c := r.dial()
	received := func() []byte { return c.Receive().(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches }
	resume := r.broker.Hold(kmsg.Fetch)
	c.Send(brokertest.Fetch(12, 0))
	r.awaitRequests(1, kmsg.Fetch)

	auto := fetching(rewrite.Target{Recompress: true, Codec: codec.Zstd, Level: proxy.AutoLevel})
	equal(t, "Reload", r.proxy.Reload(auto), nil)
	resume()
	holds(t, received(), 2, codec.Gzip, batchtest.Text(0, 100))
	c.Send(brokertest.Fetch(12, 0))
	holds(t, received(), 2, codec.Zstd, batchtest.Text(0, 100))

	auto.RequiredOnly = true
	equal(t, "Reload", r.proxy.Reload(auto), nil)
	c.Send(brokertest.Fetch(12, 0))
	holds(t, received(), 2, codec.None, batchtest.Text(0, 100))
	equal(t, "rewrite_enabled", r.metric("rewrite_enabled"), 0)
	equal(t, "auto_level", r.metric("auto_level"), 0)
}

func TestARehearsalCanBeSwitchedOnAndOffUnderAClient(t *testing.T) {
	t.Parallel()
	r := startWith(t, brokertest.Kafka3(), proxy.Options{})
	c := r.dial()
	for _, always := range []bool{false, true, false} {
		equal(t, "Reload", r.proxy.Reload(proxy.Options{AlwaysTranslate: always}), nil)
		produce(c, brokertest.Produce(2, textFor(2, codec.None)))
		version, _ := r.stored()
		equal(t, "translated", version != 2, always)
	}
}

func TestReloadTakesOtherCertificateFiles(t *testing.T) {
	t.Parallel()
	p := newPKI(t)
	r := p.start(proxy.Options{})
	other := p.ca.Issue("other", "127.0.0.1")
	security := proxy.Security{Upstream: p.security.Upstream, Listen: &proxy.ListenTLS{CertFile: other.CertFile, KeyFile: other.KeyFile}}
	equal(t, "Reload", r.proxy.Reload(proxy.Options{Security: security}), nil)
	c := r.dial()
	c.Do(ping())
	equal(t, "certificate", c.PeerName(), "other")
	equal(t, "series of the old file", len(r.series("tls_cert_expiry_timestamp_seconds", "file="+p.listener.CertFile)), 0)
}

func TestAFailedReloadChangesNothing(t *testing.T) {
	t.Parallel()
	p := newPKI(t)
	r := p.start(proxy.Options{})
	for cause, security := range map[string]proxy.Security{
		"needs a restart":  {Listen: p.security.Listen},
		"whom they act as": {Listen: p.security.Listen, Upstream: &proxy.UpstreamTLS{CertFile: p.ca.CertFile, KeyFile: p.ca.KeyFile}},
		"no such file":     {Listen: p.security.Listen, Upstream: &proxy.UpstreamTLS{CAFile: p.ca.CertFile + ".missing"}},
	} {
		o := producing(to(codec.Zstd))
		o.Security = security
		if err := r.proxy.Reload(o); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
		produce(r.dial(), brokertest.Produce(9, textFor(9, codec.Gzip)))
		_, stored := r.stored()
		sameBytes(t, "records", stored[0].Records, textFor(9, codec.Gzip))
	}
}
