package logging

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// forEachQueue runs a test on kproxy's own log and on a caller's. The bubble fails it if a goroutine is left.
func forEachQueue(t *testing.T, test func(t *testing.T, open func(io.Writer) Queued)) {
	t.Helper()
	for name, open := range map[string]func(io.Writer) Queued{
		"own": func(w io.Writer) Queued {
			l := New(w, Options{})
			q := Queue(l.Unlimited())
			q.Flush = l.Flush
			return q
		},
		"a caller's": func(w io.Writer) Queued { return Queue(slog.New(slog.NewTextHandler(w, nil))) },
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, open) }) })
	}
}

func TestAStoppedReaderCostsLinesAndASecondAtExit(t *testing.T) {
	forEachQueue(t, func(t *testing.T, open func(io.Writer) Queued) {
		const lines = 3000
		var out output
		resume := make(chan struct{})
		q := open(writerFunc(func(p []byte) (int, error) { <-resume; return out.Write(p) }))
		start, log := time.Now(), q.Logger.With("client_id", strings.Repeat("x", 1000))
		for i := range lines {
			log.Info("line", "n", i)
		}
		q.Flush()
		if waited := time.Since(start); waited != flushPatience {
			t.Errorf("waited %v, want %v", waited, flushPatience)
		}
		dropped := int(q.Dropped())
		if kept := lines - dropped; kept < 100 || kept > queueBytes/1000 {
			t.Errorf("kept %d lines", kept)
		}

		close(resume)
		q.Flush()
		log.Info("later")
		q.Flush()
		expectCount(t, &out, "msg=line", lines-dropped)
		expectCount(t, &out, "msg=later", 1)
		expectCount(t, &out, "dropped=", 1)
		expectCount(t, &out, fmt.Sprintf("dropped=%d\n", dropped), 1)
		rest := out.String()
		for i := range lines - dropped {
			var found bool
			if _, rest, found = strings.Cut(rest, fmt.Sprintf(" n=%d\n", i)); !found {
				t.Fatalf("line %d is out of order", i)
			}
		}
	})
}

func TestLinesThatCannotBeWrittenAreCountedAndToldLater(t *testing.T) {
	for _, fail := range []func() error{func() error { return io.ErrClosedPipe }, func() error { panic("planted") }} {
		forEachQueue(t, func(t *testing.T, open func(io.Writer) Queued) {
			var out output
			broken := true
			q := open(writerFunc(func(p []byte) (int, error) {
				if broken {
					return 0, fail()
				}
				return out.Write(p)
			}))
			q.Logger.Info("lost")
			q.Logger.Info("lost")
			q.Flush()
			broken = false
			q.Logger.Info("kept")
			q.Flush()
			expectCount(t, &out, "\n", 2)
			expectCount(t, &out, "dropped=2\n", 1)
			if q.Dropped() != 2 {
				t.Errorf("counted %d lines, want 2", q.Dropped())
			}
		})
	}
}
