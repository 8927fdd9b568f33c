// Package admin serves kproxy's read-only HTTP pages: status, metrics, health and clients.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"kproxy/internal/clients"
)

// Server is the admin server. It starts out not ready.
type Server struct {
	http     *http.Server
	mux      *http.ServeMux
	listener net.Listener
	log      *slog.Logger
	ready    atomic.Bool
	clients  atomic.Pointer[func() clients.Report]
	status   atomic.Pointer[http.Handler]
	serving  sync.WaitGroup
}

// New returns a Server that needs Serve.
func New(listener net.Listener, metrics prometheus.Gatherer, log *slog.Logger) *Server {
	errorLog := slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	s := &Server{listener: listener, log: log}

	mux := http.NewServeMux()
	s.mux = mux
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{
		ErrorLog: errorLog,
		// One failing collector should not hide the other series.
		ErrorHandling: promhttp.ContinueOnError,
	}))
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", s.readyz)
	mux.HandleFunc("GET /clients", s.listClients)
	mux.HandleFunc("GET /{$}", s.showStatus)
	s.http = &http.Server{
		Handler:        mux,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       errorLog,
	}
	return s
}

// Addr returns the address that was bound.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// ServeProfiles adds Go's profiler, under /debug/pprof/.
func (s *Server) ServeProfiles() {
	s.mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	s.mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	s.mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
}

// SetReady decides whether /readyz answers 200 or 503.
func (s *Server) SetReady(ready bool) { s.ready.Store(ready) }

// Ready reports what SetReady was last told.
func (s *Server) Ready() bool { return s.ready.Load() }

// SetStatus makes page serve /.
func (s *Server) SetStatus(page http.Handler) { s.status.Store(&page) }

// SetClients makes /clients show what report returns.
func (s *Server) SetClients(report func() clients.Report) { s.clients.Store(&report) }

// Close stops the server at once: no page is worth waiting for.
func (s *Server) Close() error {
	err := s.http.Close()
	s.serving.Wait()
	return err
}

// Serve returns at once.
func (s *Server) Serve() {
	s.serving.Go(func() {
		if err := s.http.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
			s.log.Error("the admin server has stopped", "error", err)
		}
	})
}

// Retire leaves new requests to another process on the same port, and finishes those under way.
func (s *Server) Retire() {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	_ = s.http.Shutdown(now) // it fails only for not having waited
}

func (s *Server) readyz(w http.ResponseWriter, _ *http.Request) {
	if s.ready.Load() {
		reply(w, http.StatusOK, "ok")
	} else {
		reply(w, http.StatusServiceUnavailable, "not ready")
	}
}

func (s *Server) showStatus(w http.ResponseWriter, r *http.Request) {
	if page := s.status.Load(); page != nil {
		(*page).ServeHTTP(w, r)
	} else {
		reply(w, http.StatusServiceUnavailable, "not ready")
	}
}

func (s *Server) listClients(w http.ResponseWriter, _ *http.Request) {
	report := s.clients.Load()
	if report == nil {
		reply(w, http.StatusServiceUnavailable, "not ready")
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff") // client ids are the clients' own text
	_ = json.NewEncoder(w).Encode((*report)())          // fails only if the client has gone
}

func reply(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, text+"\n") // fails only if the client has gone
}
