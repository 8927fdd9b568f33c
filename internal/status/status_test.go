package status

import (
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/clients"
	"kproxy/internal/merge"
	"kproxy/internal/metrics"
	"kproxy/internal/usage"
	"kproxy/proxy"
)

type rig struct {
	*testing.T
	page     *Page
	metrics  *metrics.Metrics
	clients  clients.Registry
	brokers  []proxy.Broker
	draining bool
	clock    time.Time
}

func newRig(t *testing.T) *rig {
	registry := prometheus.NewRegistry()
	tap := NewTap(registry)
	r := &rig{T: t, metrics: metrics.New(tap, metrics.Options{MaxTopics: 200, MaxClients: 100}), clock: time.Now()}
	r.metrics.SetRewriteEnabled(true)
	r.page = New(Options{
		Estimate: true, Metrics: registry, Tap: tap,
		Clients: func() clients.Report {
			report := r.clients.Report()
			report.Usage = r.metrics.Usage().Report()
			return report
		},
		Brokers: func() []proxy.Broker { return r.brokers }, Ready: func() bool { return !r.draining },
	})
	r.tick()
	return r
}

func (r *rig) tick() {
	r.clock = r.clock.Add(sampleEvery)
	r.page.history.add(r.page.options.Tap.read(r.clock))
}

func (r *rig) pass(d metrics.Direction, topic string, client, broker int) {
	r.metrics.Flow(d, "(other)").AddBatches(metrics.Client, "none", "v2", 1, client)
	r.metrics.Flow(d, "(other)").AddBatches(metrics.Broker, "zstd", "v2", 1, broker)
	series, direction := r.metrics.Flow(d, "(other)").Topic(topic, true), usage.Fetch
	if series.AddBytes(client, broker); d == metrics.Produce {
		series.AddAccepted(client, broker)
		direction = usage.Produce
	}
	r.metrics.Usage().Meter(direction).Add("app", series.Label, &usage.Part{Batches: 1, Records: 1, ClientBytes: client, BrokerBytes: broker})
}

func (r *rig) get() *httptest.ResponseRecorder {
	r.Helper()
	w := httptest.NewRecorder()
	r.page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	if bad := regexp.MustCompile(`NaN|\bInf\b|Zgotmpl|%!`).FindString(w.Body.String()); w.Code != http.StatusOK || bad != "" {
		r.Fatalf("status %d, with %q in %s", w.Code, bad, w.Body)
	}
	return w
}

func (r *rig) text() string {
	r.Helper()
	_, body, _ := strings.Cut(r.get().Body.String(), "<body>")
	return html.UnescapeString(strings.Join(strings.Fields(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(body, " ")), " "))
}

func (r *rig) want(texts ...string) {
	r.Helper()
	got := r.text()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			r.Errorf("no %q in: %s", text, got)
		}
	}
}

func TestEmptySectionsSayWhy(t *testing.T) {
	r := newRig(t)
	r.want("No records yet", "just started", "No batch has been sampled", "There are no rules", "No broker is known", "No client has connected")
	r.metrics.Flow(metrics.Produce, "(other)").Topic("refused", true).AddBytes(0, 0)
	r.tick()
	r.page.options.Estimate = false
	r.clients.Request(clients.Identity{}, kmsg.Produce, 9)
	r.want("No write has been accepted in the last 1 min", "No records have passed", "0% of one core", "Estimates are off", "None of those seen")
}

func TestFigures(t *testing.T) {
	r := newRig(t)
	r.pass(metrics.Produce, "orders", 10e6, 2e6)
	r.pass(metrics.Fetch, "orders", 3e6, 2e6)
	r.metrics.AddCodecWork(metrics.Produce, metrics.CodecWork{Codec: "zstd", Op: "compress", RawBytes: 10e6, CompressedBytes: 2e6, CPU: time.Second / 4})
	r.metrics.AddEstimates(metrics.Fetch, []metrics.Estimate{
		{Codec: "current", Bytes: 2000}, {Codec: "none", Bytes: 8000}, {Codec: "gzip", Level: 6, Bytes: 1000, CPU: 80 * time.Microsecond},
	})
	r.tick()
	r.want("80% saved 8 MB saved: 10 MB → 2 MB", "50% added 1 MB added: 2 MB → 3 MB", "5% of one core 250 ms since",
		"from clients 2 MB/s to brokers 400 kB/s", "from brokers 400 kB/s to clients 600 kB/s", "zstd 5%",
		"orders produce 10 MB 1 none no – 80% saved", "orders fetch 3 MB 1 none no – 50% added", "zstd compress 10 MB 5.0× 250 ms 25 s",
		"Fetched, on a sample of 2 kB", "none 400% – as it came 100% – gzip level 6 50% 10 s")

	r.tick()
	r.want("from clients 0 B/s")
	if got, want := r.page.view(r.clock).Charts[0].Lines[1].Points, "500.0,80.0 550.0,80.0 600.0,100.0 "; got != want {
		t.Errorf("the line to brokers is %q, want %q", got, want)
	}
}

func TestMergingShowsOnceARuleHasSeenWrites(t *testing.T) {
	r := newRig(t)
	r.metrics.AddMerged(0, 0, 0)
	r.metrics.AddNotMerged(string(merge.Busy), 0)
	r.pass(metrics.Produce, "orders", 2, 1)
	if strings.Contains(r.text(), "Merged writes") {
		t.Error("merging is shown before any write")
	}
	r.metrics.AddNotMerged(string(merge.Idempotent), 7)
	r.want("No write has been merged yet", "7 The producer is idempotent. idempotent Raise its linger.ms")

	r = newRig(t)
	r.metrics.AddMerged(12000, 400, 18000)
	r.want("1.5 → 45 records per batch", "12,000 from clients, 400 to brokers", "Every write under a merge rule has shared")
	r.metrics.AddNotMerged(string(merge.Idempotent), 7)
	r.metrics.AddNotMerged(string(merge.Alone), 1234)
	r.want("What to do 1,234 No other write came", "raise produce.max_wait. 7 The producer is idempotent.")
}

func TestEveryReasonForNotMergingHasARemedy(t *testing.T) {
	for _, reason := range merge.Reasons() {
		if e := explanations[reason]; e.Why == "" || e.Remedy == "" {
			t.Errorf("%s has %+v", reason, e)
		}
	}
}

func TestEveryCodecHasAColour(t *testing.T) {
	for _, name := range codecs {
		if !strings.Contains(style, "\n."+name+" { color:") {
			t.Errorf("page.css has none for %s", name)
		}
	}
}

func TestHistoryIsBoundedAndTotalsAreNot(t *testing.T) {
	r := newRig(t)
	r.pass(metrics.Produce, "orders", 1000, 100)
	for range 2 * maxSamples {
		r.tick()
	}
	if got := len(r.page.history.samples); got != maxSamples {
		t.Errorf("%d samples are kept, want %d", got, maxSamples)
	}
	r.want("No write has been accepted in the last 15 min", "90% saved")
}

func TestSamplingDoesNotGrowWithTopics(t *testing.T) {
	r := newRig(t)
	for i := range 200 {
		r.pass(metrics.Produce, fmt.Sprint("topic-", i), 2, 1)
	}
	if allocs := testing.AllocsPerRun(200, r.tick); allocs > 60 {
		t.Errorf("a sample makes %v allocations", allocs)
	}
}

func TestRefusedWritesAreNoSaving(t *testing.T) {
	r := newRig(t)
	flow := r.metrics.Flow(metrics.Produce, "(other)")
	flow.AddBatches(metrics.Client, "none", "v2", 1, 1000)
	flow.AddBatches(metrics.Broker, "zstd", "v2", 1, 70)
	flow.Topic("orders", true).AddBytes(1000, 70)
	r.metrics.Usage().Meter(usage.Produce).Add("app", "orders", &usage.Part{Batches: 1, Records: 1, ClientBytes: 1000, BrokerBytes: 70, Errors: 1})
	r.metrics.AddBrokerErrors("Produce", "MESSAGE_TOO_LARGE", 1)
	r.metrics.AddBrokerErrors("Produce", "INVALID_RECORD", 0)
	r.want("since the start: MESSAGE_TOO_LARGE (1).", "app produce 1 kB 1 none no 1 Fix the errors")
	if text := r.text(); strings.Contains(text, "% saved") {
		t.Errorf("there is a saving in: %s", text)
	}
}

func TestTopicsWithTheirOwnCodecAreNamed(t *testing.T) {
	r := newRig(t)
	r.metrics.WatchTopicCodecs(func() []metrics.TopicCodec {
		return []metrics.TopicCodec{
			{Topic: "a", Codec: "lz4", Known: true, Overridden: true}, {Topic: "b", Codec: "zstd", Known: true},
			{Topic: "c", Codec: "unknown"}, {Topic: "d", Codec: "producer", Known: true},
		}
	})
	r.want("count as unchanged: a (lz4).", "compressed them too: b (zstd).", "cannot read the compression.type of c.")
}

func TestNotices(t *testing.T) {
	r := newRig(t)
	if got := r.page.view(r.clock).Notices; len(got) > 0 {
		t.Errorf("a healthy kproxy has %v", got)
	}
	r.draining = true
	r.metrics.SetRewriteEnabled(false)
	r.metrics.SetCredentialsLoaded(false)
	r.metrics.AddRewriteErrors(metrics.Fetch, "crc", 3)
	r.metrics.AddUpstreamErrors("dial", 1)
	r.brokers = []proxy.Broker{{NodeID: 7, Address: "kafka-7:9092"}}
	r.want("Shutting down", "Rewriting is off", "A reload failed", "since the start: 3.", "Trouble with a broker", "7 kafka-7:9092 no route")
	for range time.Minute/sampleEvery + 1 {
		r.tick()
	}
	if strings.Contains(r.text(), "Trouble with a broker") {
		t.Error("the notice outlasts its minute")
	}
}

func TestABrokerWithNoAddressIsNamedUntilItLeaves(t *testing.T) {
	r := newRig(t)
	r.brokers = []proxy.Broker{{NodeID: 70001, Address: "kafka-7:9092", Fault: "its port is <busy>"}}
	r.want("Broker 70001 has no address.", "Cause: its port is <busy>.", "70001 kafka-7:9092 no route")
	r.brokers[0].Fault = ""
	if r.want("70001 kafka-7:9092 no route; it has left"); strings.Contains(r.text(), "has no address") {
		t.Error("the notice outlasts the broker")
	}
	r.brokers = slices.Repeat([]proxy.Broker{{Fault: "busy"}}, 10)
	r.want("The log names the other 7.")
}

func TestNamesStayText(t *testing.T) {
	r := newRig(t)
	name := func(of string) string { return of + "<img src=x>\u202e\x00" + strings.Repeat("W", 5000) }
	r.pass(metrics.Produce, name("topic"), 2, 1)
	r.clients.Request(clients.Identity{ClientID: name("id\xff"), Software: name("software")}, kmsg.Produce, 0)
	r.brokers = []proxy.Broker{{Address: name("own"), Advertised: name("given")}}
	r.page.SetRules([]string{name("rule")})
	for _, of := range []string{"topic", `id\xff`, "software", "own", "given", "rule"} {
		r.want(of + `<img src=x>\u202e\x00WWW`)
	}
	w := r.get()
	for _, raw := range []string{"<img", "\u202e", "\xff", strings.Repeat("W", maxRuleText)} {
		if strings.Contains(w.Body.String(), raw) {
			t.Errorf("the page has %.20q", raw)
		}
	}
	if got := w.Header().Get("Content-Security-Policy"); !strings.HasPrefix(got, "default-src 'none';") || strings.Contains(got, "unsafe") {
		t.Errorf("the policy is %q", got)
	}
}

func TestLongListsAreCut(t *testing.T) {
	r := newRig(t)
	for i := range 1200 {
		r.pass(metrics.Produce, fmt.Sprint("topic-", i%100), i, i)
		r.clients.Request(clients.Identity{ClientID: fmt.Sprint("client-", i)}, kmsg.Produce, 0)
	}
	r.want("Change Likely remedy topic-99 ", "85 more in /clients", "1000 clients", "980 more in /clients", "bounded: 200")
	if got := r.get().Body.Len(); got > 32<<10 {
		t.Errorf("the page has %d bytes", got)
	}
}

func TestRoundingMisleadsNobody(t *testing.T) {
	for _, c := range [][2]string{
		{size(999_600), "1 MB"}, {size(0.2), "0.2 B"}, {percent(0.001), "<1%"}, {percent(0.999), ">99%"},
		{ofCore(0.00001), "<0.01%"}, {ofCore(0.000445), "0.04%"}, {seconds(123456), "123000 s"}, {visible("naïve 日本", maxName), "naïve 日本"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
