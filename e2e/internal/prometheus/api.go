package prometheus

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"testing"
	"time"

	"github.com/prometheus/common/model"

	"kproxy/e2e/internal/suite"
)

func get[T any](s *Server, path string, query url.Values) (T, error) {
	var reply struct {
		Data  T
		Error string
	}
	client := http.Client{Timeout: suite.Patience}
	resp, err := client.Get(fmt.Sprintf("http://%s/api/v1/%s?%s", s.Addr, path, query.Encode()))
	if err != nil {
		return reply.Data, err
	}
	defer resp.Body.Close()
	err = json.NewDecoder(resp.Body).Decode(&reply)
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", resp.Status, reply.Error)
	}
	return reply.Data, err
}

func mustGet[T any](t testing.TB, s *Server, path string, query url.Values) T {
	t.Helper()
	data, err := get[T](s, path, query)
	if err != nil {
		t.Fatalf("%s %v: %v", path, query, err)
	}
	return data
}

func stamp(at time.Time) string { return at.UTC().Format(time.RFC3339Nano) }

// Query evaluates expr at one time.
func (s *Server) Query(t testing.TB, expr string, at time.Time) model.Vector {
	t.Helper()
	return mustGet[struct{ Result model.Vector }](t, s, "query", url.Values{"query": {expr}, "time": {stamp(at)}}).Result
}

// QueryRange evaluates expr at the two ends of a range.
func (s *Server) QueryRange(t testing.TB, expr string, start, end time.Time) model.Matrix {
	t.Helper()
	return mustGet[struct{ Result model.Matrix }](t, s, "query_range", url.Values{
		"query": {expr}, "start": {stamp(start)}, "end": {stamp(end)}, "step": {model.Duration(end.Sub(start)).String()},
	}).Result
}

// LabelValues returns a label's values among the series that a selector matches.
func (s *Server) LabelValues(t testing.TB, selector, label string) []string {
	t.Helper()
	return mustGet[[]string](t, s, "label/"+label+"/values", url.Values{"match[]": {selector}})
}

// AwaitScrape waits for a good scrape of target that begins after the call, and returns its time.
func (s *Server) AwaitScrape(t testing.TB, target netip.AddrPort) (at time.Time) {
	t.Helper()
	// Prometheus moves a scrape's time by a few milliseconds to keep the intervals even.
	after := time.Now().Add(10 * time.Millisecond)
	expr := fmt.Sprintf(`timestamp(up{instance="%s"}) and up == 1`, target)
	s.WaitFor(t, func() error {
		for _, sample := range s.Query(t, expr, time.Now()) {
			if at = time.UnixMilli(int64(sample.Value*1000 + 0.5)); at.After(after) {
				return nil
			}
		}
		return errors.New("no new scrape of " + target.String())
	})
	return at
}

// Rule is the state of an alerting rule.
type Rule struct {
	Name, Query string
	// Health is "ok" once the rule has been evaluated without an error.
	Health string
	// State is "inactive", "pending" or "firing".
	State string
}

// Rules returns the rules that are loaded.
func (s *Server) Rules(t testing.TB) (rules []Rule) {
	t.Helper()
	for _, group := range mustGet[struct{ Groups []struct{ Rules []Rule } }](t, s, "rules", nil).Groups {
		rules = append(rules, group.Rules...)
	}
	return rules
}
