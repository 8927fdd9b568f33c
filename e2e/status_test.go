//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/browser"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/suite"
)

// The page is opened once, so all that it shows later it has fetched by itself.
func TestStatusPageFollowsKproxyInABrowser(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	p, old := cluster.NewPartition(t), cluster.NewPartition(t)
	tab := browser.Start(t)
	rules := fmt.Sprintf(`rules: [%s, {topics: [%s], produce: {codec: zstd}, fetch: {codec: none}}]`, burstRule, p.Topic)
	proxy := kproxy.Start(t, cluster.Addr(), rules)
	tab.Open(proxy.Admin)

	awaitText(t, tab, "#produced", "No records yet")
	awaitText(t, tab, "#estimates", "No batch has been sampled yet")
	awaitText(t, tab, "#clients", "No client has connected yet")
	awaitText(t, tab, "#rules", fmt.Sprintf(`topics [%q], produce as zstd, fetch as none`, p.Topic))
	awaitText(t, tab, "#brokers", fmt.Sprintf("1 %s %s", cluster.Addr(), proxy.Broker(1)))
	if got := visibleText(tab, "#notices") + visibleText(tab, "#lost"); got != "" {
		t.Errorf("a healthy kproxy shows %q", got)
	}

	t.Log("savings, one of them negative")
	conn := kafka.Dial(t, proxy.Addr)
	encoded := batch.New(batch.V2, batch.None, batch.Sample(500)).Encode()
	conn.MustProduce(9, p, encoded)
	sent, stored := float64(len(encoded)), float64(batch.Size(p.Stored(t)))
	fetched := float64(batch.Size(conn.Fetch(kafka.FetchRequest(12, p, 0))))
	saved := fmt.Sprintf("%.0f%% saved", 100*(sent-stored)/sent)
	added := fmt.Sprintf("%.0f%% added", 100*(fetched-stored)/stored)
	awaitText(t, tab, "#produced", saved, fmt.Sprintf("%.3g kB → %.3g kB", sent/1e3, stored/1e3))
	awaitText(t, tab, "#fetched", added)
	awaitText(t, tab, "#topics", p.Topic, saved, added)
	awaitText(t, tab, "#codecs", "zstd compress", "zstd decompress")
	awaitText(t, tab, "#estimates", "as it came 100%", fmt.Sprintf("zstd level 3 %.0f%%", 100*stored/sent), "gzip level 6")
	awaitText(t, tab, "#charts", "from clients", "to brokers", "from brokers", "to clients", "zstd")
	if got := tab.Eval(`[...document.querySelectorAll("#charts polyline")].filter(l => l.getBBox().width > 0).length`); got != "5" {
		t.Errorf("%s lines are drawn, want 5", got)
	}

	t.Log("old clients, one with a hostile id")
	const markup = `</bdi><img id=injected src=/x onerror=alert(1)>`
	client.Sarama123.Produce(t, client.Config{Bootstrap: proxy.Addr, Topic: old.Topic}, batch.V0.Keep(batch.Sample(10)))
	hostile := kafka.Dial(t, proxy.Addr)
	hostile.ClientID = new(markup + "\u202e\xff" + strings.Repeat("W", 5000))
	kafka.Do[*kmsg.FetchResponse](hostile, kafka.FetchRequest(1, p, 0))
	awaitText(t, tab, "#clients", client.Sarama123.Name, "Produce v0 is gone", markup+`\u202e\xffWWW`, "W…", "Fetch v1 is gone")
	awaitText(t, tab, "#breaking", "2 clients of 3 seen")
	if got := tab.Eval(`document.querySelectorAll("#injected, img").length`); got != "0" {
		t.Error("a client id became an element")
	}

	t.Log("merged writes")
	if got := tab.Eval(`document.querySelector("#merging").checkVisibility()`); got != "false" {
		t.Error("merging is shown before its rule has seen a write")
	}
	small := kafka.Dial(t, proxy.Addr)
	small.ClientID = new(burstClient)
	withoutStall(t, proxy, func() { writeBurst(t, proxy, small, p) })
	writeIdempotently(t, small, cluster, p)
	in, out := proxy.Metric(t, "kproxy_merge_batches_total peer=client"), proxy.Metric(t, "kproxy_merge_batches_total peer=broker")
	awaitText(t, tab, "#merging", fmt.Sprintf("%d → ", recordsPerWrite), "records per batch",
		fmt.Sprintf("%v from clients, %v to brokers", in, out), "1 The producer is idempotent.", "linger.ms")

	t.Log("more clients than have a label")
	alike := batch.New(batch.V2, batch.None, batch.Sample(3)).Encode() // so they rank by name
	for i := range 120 {
		conn := kafka.Dial(t, proxy.Addr)
		conn.ClientID = new(fmt.Sprintf("team-%c%c-producer-%d", 'a'+i/26, 'a'+i%26, i))
		conn.MustProduce(9, old, alike)
		conn.Close()
	}
	awaitText(t, tab, "#busiest", "(other) produce", "team-aa-producer-* produce", "A rule with produce.merge", "more in /clients", "</bdi><img id=injected")

	t.Log("a narrow window, and the dark")
	tab.Resize(360, 700)
	const spilling = `[...document.querySelectorAll("html, section")].filter(e => e.scrollWidth > e.clientWidth).map(e => e.id || e.tagName)`
	if got := tab.Eval(spilling); got != "" {
		t.Errorf("too wide for the window: %s", got)
	}
	background := func(scheme string) string {
		tab.Prefer(scheme)
		return tab.Eval(`getComputedStyle(document.body).backgroundColor`)
	}
	if light := background("light"); light == background("dark") {
		t.Errorf("the background is %s in both schemes", light)
	}

	t.Log("reloads")
	proxy.Configure(t, "rewrite: {enabled: false}\nrules: [{produce: {codec: lz4}}]")
	proxy.Signal(syscall.SIGHUP)
	awaitText(t, tab, "#rules", "produce as lz4")
	awaitText(t, tab, "#notices", "Rewriting is off")
	proxy.Configure(t, "rules: [{produce: {codec: brotli}}]")
	proxy.Signal(syscall.SIGHUP)
	awaitText(t, tab, "#notices", "A reload failed")
	awaitText(t, tab, "#rules", "produce as lz4")
	if len(tab.Complaints) > 0 {
		t.Errorf("the console has %q", tab.Complaints)
	}

	t.Log("a lost connection, and a new process")
	proxy.Stop(t, syscall.SIGKILL)
	awaitText(t, tab, "#lost", "No connection to kproxy")
	proxy.Configure(t, "routing: {mode: sidecar}")
	proxy.Run(t)
	kafka.Do[*kmsg.MetadataResponse](kafka.Dial(t, proxy.Addr), kafka.MetadataRequest(12))
	awaitText(t, tab, "#brokers", "mode sidecar", fmt.Sprintf("1 %s %s", cluster.Addr(), proxy.Addr))
	if got := visibleText(tab, "#lost"); got != "" {
		t.Errorf("kproxy is back, and the page says %q", got)
	}

	own := "http://" + proxy.Admin.String() + "/"
	others := slices.DeleteFunc(slices.Clone(tab.Requests), func(url string) bool { return url == own })
	if len(others) > 0 || len(tab.Requests) < 2 || tab.Loads != 1 {
		t.Errorf("%d loads and %d requests, with these for other than the page: %q", tab.Loads, len(tab.Requests), others)
	}
}

// visibleText is what a reader sees of an element, on one line.
func visibleText(tab *browser.Tab, selector string) string {
	text := tab.Eval(fmt.Sprintf(`(e => e.checkVisibility() ? e.innerText : "")(document.querySelector(%q))`, selector))
	return strings.Join(strings.Fields(text), " ")
}

func awaitText(t *testing.T, tab *browser.Tab, selector string, wants ...string) {
	t.Helper()
	suite.WaitFor(t, func() error {
		got := visibleText(tab, selector)
		for _, want := range wants {
			if !strings.Contains(got, want) {
				return fmt.Errorf("%s lacks %q in %q", selector, want, got)
			}
		}
		return nil
	})
}
