package crowd

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/tools"
)

// Producers write a log's batch over and over. Like librdkafka, they do not wait out a throttle.
type Producers struct {
	Count int
	Pace  Pace
	// Writes is how many each makes before it ends. The default is no end.
	Writes int
	// InFlight is how many may await their replies. The default is one.
	InFlight int
}

// Start returns once all are connected.
func (ps Producers) Start(t testing.TB, route Route, log *Log) *Crowd {
	t.Helper()
	frame := route.encode(kafka.ProduceRequest(produceVersion, log.Partition, log.encoded))
	return start(t, ps.Count, func(m *member) error {
		c, err := route.open(m.ctx, log.Topic)
		if err != nil {
			return err
		}
		m.ready()
		// Replies are read apart, since a write may block for as long as a throttle lasts.
		awaited, room := make(chan error, max(ps.InFlight, 1)), make(chan struct{}, max(ps.InFlight, 1))
		go func() {
			defer close(awaited)
			for sent := 0; ps.Writes == 0 || sent < ps.Writes; sent++ {
				select {
				case room <- struct{}{}:
				case <-m.ctx.Done():
					return
				}
				if sent > 0 && !m.more() {
					return
				}
				awaited <- m.write(c, frame, ps.Pace)
			}
		}()
		for err := range awaited {
			if err == nil {
				_, err = c.acknowledgement()
			}
			if err != nil {
				return err
			}
			m.progress.Add(log.batchSize())
			<-room
		}
		return nil
	})
}

func (m *member) write(c *conn, frame []byte, pace Pace) error {
	step := pace.step()
	if pace == Stopped {
		step = len(frame) * 3 / 4
	}
	for ; pace != 0 && len(frame) > step && m.more(); frame = frame[step:] {
		if _, err := c.Write(frame[:step]); err != nil {
			return err
		}
		m.pause(step, pace)
	}
	_, err := c.Write(frame)
	return err
}

// Librdkafka starts producers of that library, which each queue the first of a
// log's values a number of times. The working directory must be e2e.
func Librdkafka(t testing.TB, route Route, log *Log, count, writes int) *Crowd {
	t.Helper()
	value := filepath.Join(t.TempDir(), "value")
	if err := os.WriteFile(value, log.values[0], 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := tools.Python(t, []string{"confluent-kafka==2.3.0"}, "drivers/python/flood.py",
		route.Addr.String(), route.ClientID, log.Topic, value, fmt.Sprint(count), fmt.Sprint(writes))
	events, stdout, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer stdout.Close()
	cmd.Stdout = stdout
	process := proc.Start(t, "librdkafka producers", cmd)

	c := &Crowd{members: make([]member, count), cancel: func() { process.Signal(os.Kill) }, done: make(chan struct{})}
	var ready atomic.Bool
	go func() {
		defer close(c.done)
		defer events.Close()
		for lines := bufio.NewScanner(events); lines.Scan(); {
			var event string
			var i int
			_, _ = fmt.Sscan(lines.Text(), &event, &i) // "ready" has no number.
			switch m := &c.members[i]; event {
			case "ready":
				ready.Store(true)
			case "acknowledged":
				m.progress.Add(log.size(1))
			case "closed":
				m.err = os.ErrClosed
			default:
				m.err = fmt.Errorf("librdkafka: %s", lines.Text())
			}
		}
	}()
	process.WaitFor(t, func() error {
		if !ready.Load() {
			return fmt.Errorf("%d producers are not yet connected", count)
		}
		return nil
	})
	return c
}

// Quitters connect, write one batch, give up after a while, and come back.
// Half of them write to acked. The others write to unacked with acks=0, and
// only those writes count as progress.
func Quitters(t testing.TB, route Route, acked, unacked *Log, count int, patience time.Duration) *Crowd {
	t.Helper()
	return start(t, count, func(m *member) error {
		req := kafka.ProduceRequest(produceVersion, acked.Partition, acked.encoded)
		if m.index%2 == 0 {
			req = kafka.ProduceRequest(produceVersion, unacked.Partition, unacked.encoded)
			req.Acks = 0
		}
		frame := route.encode(req)
		m.ready()
		time.Sleep(patience * time.Duration(m.index) / time.Duration(count)) // so that they come evenly
		for m.more() {
			ctx, leave := context.WithTimeout(m.ctx, patience)
			if c, err := route.dial(ctx); err == nil {
				if _, err = c.Write(frame); err == nil && req.Acks == 0 {
					m.progress.Add(unacked.batchSize())
				}
			}
			<-ctx.Done()
			leave()
		}
		return nil
	})
}
