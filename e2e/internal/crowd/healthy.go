package crowd

import (
	"context"
	"slices"
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/suite"
)

// HealthyID is the healthy client's id, for rules to match.
const HealthyID = "healthy"

// Healthy is the client that no other may hurt. In each round it produces 100 KB and fetches them.
type Healthy struct {
	// Reconnects has it open a new connection for each round.
	Reconnects bool

	reader reader
	route  Route
	frame  []byte
}

// NewHealthy returns a client with a log of its own, which fetches at a version.
func NewHealthy(t testing.TB, cluster *kafka.Cluster, route Route, version int16) *Healthy {
	t.Helper()
	log := NewLog(t, cluster, Text(100_000, batch.None))
	route.ClientID = HealthyID
	return &Healthy{
		reader: reader{log: log, version: version, fetchBytes: 1 << 20, delivered: func(int64) {}},
		route:  route, frame: route.encode(kafka.ProduceRequest(produceVersion, log.Partition, log.encoded)),
	}
}

// Experience is how a healthy client fared.
type Experience struct {
	Rounds int
	// Disconnects counts the connections that were lost or refused.
	Disconnects int
	// Unanswered is how long the last request had waited when time ran out.
	Unanswered time.Duration

	waits []time.Duration
	loss  error
}

// Wait returns a quantile of the waits for a connection or a reply, the unanswered one included.
func (e Experience) Wait(quantile float64) time.Duration {
	return slices.Sorted(slices.Values(e.waits))[min(int(quantile*float64(len(e.waits))), len(e.waits)-1)]
}

// For makes rounds for a time.
func (h *Healthy) For(t testing.TB, length time.Duration) Experience {
	t.Helper()
	return h.run(t, length, func(Experience) bool { return true })
}

// MustComplete makes a number of rounds, and must not lose a connection.
func (h *Healthy) MustComplete(t testing.TB, rounds int) {
	t.Helper()
	e := h.run(t, suite.Patience, func(e Experience) bool { return e.Rounds < rounds && e.Disconnects == 0 })
	if e.loss != nil {
		t.Fatalf("the healthy client lost its connection after %d rounds: %v", e.Rounds, e.loss)
	}
	if e.Rounds < rounds {
		t.Fatalf("the healthy client completed %d rounds of %d, and its last request waited %v", e.Rounds, rounds, e.Unanswered)
	}
}

// AwaitRound tries until it has completed one round.
func (h *Healthy) AwaitRound(t testing.TB) {
	t.Helper()
	if e := h.run(t, suite.Patience, func(e Experience) bool { return e.Rounds == 0 }); e.Rounds == 0 {
		t.Fatalf("the healthy client completed no round, and lost %d connections: %v", e.Disconnects, e.loss)
	}
}

func (h *Healthy) run(t testing.TB, limit time.Duration, more func(Experience) bool) (e Experience) {
	t.Helper()
	// The pause keeps the client itself from being a load.
	const pause = 10 * time.Millisecond
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	r := &h.reader
	hangUp := func() {
		if r.conn != nil {
			r.Close()
			r.conn = nil
		}
	}
	defer hangUp()
	connect := func() (err error) {
		r.conn, err = h.route.open(ctx, r.log.Topic)
		return err
	}
	produce := func() (err error) {
		if _, err = r.Write(h.frame); err == nil {
			r.at, err = r.acknowledgement()
		}
		return err
	}
	timed := func(steps ...func() error) error {
		for _, step := range steps {
			began := time.Now()
			err := step()
			if e.waits = append(e.waits, time.Since(began)); err != nil {
				return err
			}
		}
		return nil
	}
	deadline, _ := ctx.Deadline()
	for ; more(e) && ctx.Err() == nil; time.Sleep(pause) {
		steps := []func() error{connect, produce, r.fetch}
		if r.conn != nil {
			steps = steps[1:]
		}
		err := timed(steps...)
		switch {
		case err == nil:
			e.Rounds++
		case !lost(err):
			t.Fatalf("the healthy client: %v", err)
		case time.Now().After(deadline):
			e.Unanswered = e.waits[len(e.waits)-1]
		default:
			e.Disconnects, e.loss = e.Disconnects+1, err
		}
		if err != nil || h.Reconnects {
			hangUp()
		}
	}
	return e
}
