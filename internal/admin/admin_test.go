package admin

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"kproxy/internal/clients"
)

func start(t testing.TB, metrics prometheus.Gatherer) *Server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := New(listener, metrics, slog.New(slog.DiscardHandler))
	s.Serve()
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func expect(t *testing.T, s *Server, method, path string, wantStatus int, wantText string) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, "http://"+s.Addr().String()+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	body, err := io.ReadAll(resp.Body)
	if err := errors.Join(err, resp.Body.Close()); err != nil {
		t.Fatal(err)
	}
	if resp.StatusCode != wantStatus || !strings.Contains(string(body), wantText) {
		t.Errorf("%s %s = %d %q, want %d with %q", method, path, resp.StatusCode, body, wantStatus, wantText)
	}
}

func TestReadinessChangesAndLivenessDoesNot(t *testing.T) {
	s := start(t, prometheus.NewRegistry())
	expect(t, s, "GET", "/readyz", 503, "not ready")
	s.SetReady(true)
	expect(t, s, "GET", "/readyz", 200, "ok")
	s.SetReady(false)
	expect(t, s, "GET", "/readyz", 503, "not ready")
	expect(t, s, "GET", "/livez", 200, "ok")
}

func TestMetricsAreLive(t *testing.T) {
	registry := prometheus.NewRegistry()
	counter := prometheus.NewCounter(prometheus.CounterOpts{Name: "things_total", Help: "Things."})
	registry.MustRegister(counter)
	s := start(t, registry)
	expect(t, s, "GET", "/metrics", 200, "things_total 0\n")
	counter.Add(3)
	expect(t, s, "GET", "/metrics", 200, "things_total 3\n")
}

func TestClientIDsStayText(t *testing.T) {
	s := start(t, prometheus.NewRegistry())
	expect(t, s, "GET", "/clients", 503, "not ready")
	var registry clients.Registry
	s.SetClients(registry.Report)
	expect(t, s, "GET", "/clients", 200, `"clients":[]`)
	registry.Request(clients.Identity{ClientID: "<script>\"\n"}, 0, 0)
	expect(t, s, "GET", "/clients", 200, `"client_id":"\u003cscript\u003e\"\n"`)
}

func TestStatusIsOnlyAtTheRoot(t *testing.T) {
	s := start(t, prometheus.NewRegistry())
	expect(t, s, "GET", "/", 503, "not ready")
	s.SetStatus(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, "the page") }))
	expect(t, s, "GET", "/", 200, "the page")
	expect(t, s, "GET", "/index.html", 404, "")
}

func TestPagesAreReadOnly(t *testing.T) {
	s := start(t, prometheus.NewRegistry())
	for _, path := range []string{"/", "/metrics", "/livez", "/readyz", "/clients"} {
		expect(t, s, "POST", path, 405, "")
	}
	expect(t, s, "HEAD", "/livez", 200, "")
	expect(t, s, "GET", "/debug/pprof/", 404, "")
}

func TestProfilesAreServedOnlyWhenAskedFor(t *testing.T) {
	s := start(t, prometheus.NewRegistry())
	expect(t, s, http.MethodGet, "/debug/pprof/goroutine?debug=1", http.StatusNotFound, "not found")
	s.ServeProfiles()
	expect(t, s, http.MethodGet, "/debug/pprof/goroutine?debug=1", http.StatusOK, "goroutine profile")
}
