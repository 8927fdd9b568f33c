package proxy_test

import (
	"log/slog"
	"math"
	"strings"
	"testing"
	"time"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
	"kproxy/rewrite"
)

// tryStart starts a proxy that a change has made of a good one, and stops it.
func tryStart(t *testing.T, change func(*proxy.Options)) error {
	t.Helper()
	o := proxy.Options{Bootstrap: []string{loopback(brokertest.ReservePort(t))}, Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)}
	change(&o)
	p, err := proxy.Start(o)
	if err != nil {
		return err
	}
	return p.Shutdown(t.Context())
}

func wantCause(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want %q", err, cause)
	}
}

func TestStartAndReloadRefuseTheRulesThatTheFileIsRefusedFor(t *testing.T) {
	t.Parallel()
	type target = rewrite.Target
	type section = proxy.FetchRule
	r := start(t, producing(to(codec.Gzip)))
	for cause, rule := range map[string]proxy.Rule{
		"produce.codec: codec 5 is not":      {Produce: new(to(5))},
		"fetch.codec: codec 7 is not":        {Fetch: &section{Target: to(7)}},
		"fetch.accept: codec 5 is not":       {Fetch: &section{Accept: []codec.Codec{codec.Gzip, 5}}},
		"produce.level: gzip level 12":       {Produce: &target{Recompress: true, Codec: codec.Gzip, Level: 12}},
		"fetch.level: level 1 is not valid":  {Fetch: &section{Target: target{Recompress: true, Codec: codec.Snappy, Level: 1}}},
		"produce.level: level 3 needs":       {Produce: &target{Codec: codec.Zstd, Level: 3}},
		"produce.level: the level auto":      {Produce: &target{Recompress: true, Codec: codec.Snappy, Level: proxy.AutoLevel}},
		"produce.format: 4 stands":           {Produce: &target{Format: 4}},
		"produce.format: v1 cannot hold":     {Produce: &target{Recompress: true, Codec: codec.Zstd, Format: rewrite.V1}},
		"produce.merge: only fetched":        {Produce: &target{Merge: rewrite.MergeAll}},
		"produce.max_wait: needs merge":      {Produce: &target{}, ProduceMaxWait: time.Millisecond},
		"produce.max_wait: 101ms is above":   {Produce: &target{Merge: rewrite.MergeNonIdempotent}, ProduceMaxWait: 101 * time.Millisecond},
		"produce.max_wait: -1ms is negative": {Produce: &target{Merge: rewrite.MergeNonIdempotent}, ProduceMaxWait: -time.Millisecond},
		"produce.format: merged batches":     {Produce: &target{Merge: rewrite.MergeNonIdempotent, Format: rewrite.V1}},
		"fetch.merge: 3 stands":              {Fetch: &section{Target: target{Merge: 3}}},
		`fetch.codec: "lz4" is not in`:       {Fetch: &section{Target: to(codec.LZ4), Accept: []codec.Codec{}}},
		"fetch.min_bytes: -1 is negative":    {Fetch: &section{MinBytes: -1, MaxWait: time.Second}},
		"fetch.max_wait: -1s is negative":    {Fetch: &section{MinBytes: 1, MaxWait: -time.Second}},
		"fetch.min_bytes: needs max_wait":    {Fetch: &section{MinBytes: 1}},
		"fetch.max_wait: needs min_bytes":    {Fetch: &section{MaxWait: time.Second}},
		"fetch.min_bytes: covers":            {Topics: []string{"a"}, Fetch: &section{MinBytes: 1, MaxWait: time.Second}},
		`topics: "^logs.*$" can match no`:    {Topics: []string{"^logs.*$"}, Produce: &target{}},
		`client_ids: "app[1" is a malformed`: {ClientIDs: []string{"app[1"}, Produce: &target{}},
		"this rule does nothing":             {Topics: []string{"a"}},
	} {
		rules := []proxy.Rule{{Produce: new(to(codec.LZ4))}, rule}
		wantCause(t, tryStart(t, func(o *proxy.Options) { o.Rules = rules }), "Rules[1]: "+cause)
		wantCause(t, r.proxy.Reload(proxy.Options{Rules: rules, RequiredOnly: true}), "Rules[1]: "+cause)
	}
	produce(r.dial(), brokertest.Produce(9, text(codec.None, 0, 100)))
	_, stored := r.stored()
	holds(t, stored[0].Records, 2, codec.Gzip, batchtest.Text(0, 100))
	equal(t, "rewrite_enabled", r.metric("rewrite_enabled"), 1)
}

func TestStartRefusesTheSettingsThatTheFileIsRefusedFor(t *testing.T) {
	t.Parallel()
	type options = proxy.Options
	own := brokertest.ReservePort(t)
	for cause, change := range map[string]func(*options){
		`Bootstrap[1]: "kafka" has no port`: func(o *options) { o.Bootstrap = append(o.Bootstrap, "kafka") },
		"has port 0":                        func(o *options) { o.Bootstrap[0] = "127.0.0.1:0" },
		"is kproxy's own address":           func(o *options) { o.Listen = o.Bootstrap[0] },
		"Brokers[-1]: -1 is too small":      func(o *options) { o.Brokers = map[int32]string{-1: o.Bootstrap[0]} },
		"Brokers[1]:":                       func(o *options) { o.Brokers = map[int32]string{1: "127.0.0.1:0"} },
		"is not one cluster id":             func(o *options) { o.ClusterID = "abc\n" },
		"FirstPort: 65536 is too large":     func(o *options) { o.Routing.FirstPort = 65536 },
		"AdvertisedPort: -1 is too small":   func(o *options) { o.Routing.AdvertisedPort = -1 },
		"FirstNodeID: -1 is too small":      func(o *options) { o.Routing.FirstNodeID = -1 },
		"is more than a host":               func(o *options) { o.Routing.AdvertisedHost = "localhost:9192" },
		"NodePorts[1]: 0 is too small":      func(o *options) { o.NodePorts = map[int32]int{1: 0} },
		"NodePorts[-1]: -1 is too small":    func(o *options) { o.NodePorts = map[int32]int{-1: own} },
		"is also that of node 1":            func(o *options) { o.NodePorts = map[int32]int{1: own, 2: own} },
		"NodePorts[1]: kproxy itself":       func(o *options) { o.Listen, o.NodePorts = loopback(own), map[int32]int{1: own} },
		"Memory: -1 is too small":           func(o *options) { o.Limits.Memory = -1 },
		"MaxFrameBytes: -1 is too small":    func(o *options) { o.Limits.MaxFrameBytes = -1 },
		"MaxBatchBytes: -1 is too small":    func(o *options) { o.Limits.MaxBatchBytes = -1 },
		"MaxDecompressedBytes: -1 is too":   func(o *options) { o.Limits.MaxDecompressedBytes = -1 },
		"MaxConnections: -1 is too small":   func(o *options) { o.Limits.MaxConnections = -1 },
		"StallTimeout: -1s is too small":    func(o *options) { o.Limits.StallTimeout = -time.Second },
		"CodecCores: -0.5 is negative":      func(o *options) { o.Limits.CodecCores = -0.5 },
		"CodecCores: NaN is not":            func(o *options) { o.Limits.CodecCores = math.NaN() },
		"needs its certificate":             func(o *options) { o.Security.Upstream = &proxy.UpstreamTLS{KeyFile: "key"} },
		"brokers' certificates hold":        func(o *options) { o.Security.Upstream = &proxy.UpstreamTLS{ServerName: "kafka:9093"} },
		"needs a user name":                 func(o *options) { o.Security.SASL = &proxy.SASL{Mechanism: "PLAIN"} },
		"HostTemplate: \"b{id}:1\" does not": func(o *options) {
			o.Security.Listen, o.Routing = &proxy.ListenTLS{}, proxy.Routing{Mode: proxy.SNI, HostTemplate: "b{id}:1"}
		},
	} {
		wantCause(t, tryStart(t, change), cause)
	}
}

func TestWhatOnlyGoCanSayStillWorks(t *testing.T) {
	t.Parallel()
	equal(t, "Start", tryStart(t, func(o *proxy.Options) {
		o.Bootstrap[0] = strings.TrimPrefix(o.Bootstrap[0], "127.0.0.1")
		o.Rules = []proxy.Rule{
			{Topics: []string{}, ClientIDs: []string{""}, Produce: &rewrite.Target{Codec: codec.Zstd}},
			{Topics: []string{`logs\.*`}, Fetch: &proxy.FetchRule{}},
		}
	}), nil)

	r := start(t, proxy.Options{Limits: proxy.Limits{MaxFrameBytes: math.MaxInt, MaxBatchBytes: math.MaxInt, MaxDecompressedBytes: math.MaxInt}})
	r.broker.SetLog(0, text(codec.Gzip, 0, 10))
	holds(t, fetch(r.dial(), brokertest.Fetch(2, 0))[0].RecordBatches, 1, codec.Gzip, batchtest.Text(0, 10))
}

func TestRulesThatTheCallerChangesLaterStayAsTheyWere(t *testing.T) {
	t.Parallel()
	options := func() proxy.Options {
		return proxy.Options{Rules: []proxy.Rule{
			{Topics: []string{brokertest.Topic}, ClientIDs: []string{"*"}, Produce: new(to(codec.Gzip))},
			{Fetch: &proxy.FetchRule{Accept: []codec.Codec{codec.LZ4}}},
		}}
	}
	o := options()
	r := start(t, o)
	r.broker.SetLog(0, text(codec.Snappy, 0, 100))
	for range 2 {
		first, second := &o.Rules[0], o.Rules[1].Fetch
		first.Topics[0], first.ClientIDs[0], first.Produce.Codec = "other", "other", codec.Snappy
		second.Accept[0], second.Target = codec.Snappy, to(codec.None)

		produce(r.dial(), brokertest.Produce(9, text(codec.None, 0, 100)))
		_, stored := r.stored()
		holds(t, stored[0].Records, 2, codec.Gzip, batchtest.Text(0, 100))
		holds(t, fetch(r.dial(), brokertest.Fetch(12, 0))[0].RecordBatches, 2, codec.LZ4, batchtest.Text(0, 100))

		o = options()
		equal(t, "Reload", r.proxy.Reload(o), nil)
	}
}

func TestSecurityThatTheCallerChangesAppliesOnlyOnReload(t *testing.T) {
	t.Parallel()
	p := newPKI(t)
	r := p.start(proxy.Options{})
	shown := func() string {
		c := r.dial()
		c.Do(ping())
		return c.PeerName()
	}
	before, other := shown(), p.ca.Issue("other", "127.0.0.1")
	p.security.Listen.CertFile, p.security.Listen.KeyFile = other.CertFile, other.KeyFile
	p.security.Upstream.ServerName = "wrong.invalid"
	equal(t, "certificate", shown(), before)

	p.security.Upstream.ServerName = ""
	equal(t, "Reload", r.proxy.Reload(proxy.Options{Security: p.security}), nil)
	equal(t, "certificate", shown(), "other")
}

func TestARuleCannotNameAZoneThatTheMetricsLack(t *testing.T) {
	t.Parallel()
	err := start(t, proxy.Options{}).proxy.Reload(proxy.Options{Rules: []proxy.Rule{{Zones: []string{"new"}, Fetch: &proxy.FetchRule{}}}})
	if err == nil || !strings.Contains(err.Error(), `"new" is not in metrics.zones`) {
		t.Errorf("got %v", err)
	}
}
