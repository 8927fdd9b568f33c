// Package status renders the page at / on the admin server. Every figure and
// chart is made here; the page's script only asks for the page again.
package status

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"kproxy/internal/clients"
	"kproxy/proxy"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed refresh.js
	script string
)

// layout is parsed on the first visit, since most instances never get one.
var layout = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) },
		"script": func() template.JS { return template.JS(script) },
	}).Parse(markup))
})

// policy lets the page use its own style and script, and ask its own server.
// The one image is an empty icon, which keeps browsers from asking for one.
var policy = "default-src 'none'; style-src " + digest(style) + "; script-src " + digest(script) +
	"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

func digest(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Options say what the page shows. All are required.
type Options struct {
	Version, Listen string
	Upstream        []string
	Mode            proxy.Mode
	// Estimate is metrics.estimate, to explain a lack of estimates.
	Estimate bool
	// Metrics is gathered for each visit. Tap is read for the charts, visited or not.
	Metrics prometheus.Gatherer
	Tap     *Tap
	Brokers func() []proxy.Broker
	Clients func() clients.Report
	// Ready is false once kproxy is shutting down.
	Ready func() bool
}

// Page is the status page. It is safe for concurrent use.
type Page struct {
	options Options
	started time.Time
	rules   atomic.Pointer[[]string]
	history history
}

// New returns a page with no rules, whose charts stay empty until Run.
func New(o Options) *Page {
	p := &Page{options: o, started: time.Now()}
	p.SetRules(nil)
	return p
}

// SetRules shows these descriptions as the rules in force.
func (p *Page) SetRules(rules []string) { p.rules.Store(&rules) }

// Run keeps the charts' history until ctx ends.
func (p *Page) Run(ctx context.Context) {
	ticks := time.Tick(sampleEvery)
	for {
		p.history.add(p.options.Tap.read(time.Now()))
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// ServeHTTP renders the page as things stand.
func (p *Page) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	var page bytes.Buffer
	if err := layout().Execute(&page, p.view(time.Now())); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	_, _ = page.WriteTo(w) // fails only if the client has gone
}
