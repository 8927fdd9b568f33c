package proxy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"kproxy/internal/upstream"
	"kproxy/internal/wire"
)

// network is a variable for tests.
var network = upstream.DefaultNetwork()

// readAheadAfter keeps the cost of waiting from clients whose broker is well.
const readAheadAfter = 100 * time.Millisecond

// waiting is a client whose broker has not answered yet. A write with acks=0 would
// wait in a paused broker's socket for as long as it takes, so here it does too. A
// client that gives up on anything else will repeat it, and must be let go.
type waiting struct {
	// ctx ends when there is nothing left to wait for.
	ctx context.Context
	// requests holds what has been read meanwhile. It is for after stop.
	requests  *window
	hasOneWay atomic.Bool
	stop      func()
}

func (p *Proxy) startWaiting(client *socket) *waiting {
	ctx, cancel := context.WithCancelCause(p.cut)
	w := &waiting{ctx: ctx, requests: &window{source: client}}
	done := make(chan struct{})
	reader := time.AfterFunc(readAheadAfter, func() {
		defer close(done)
		// After a half-close, the client may still be there for its replies.
		if err := w.readAhead(); err != nil && pause(ctx, p.limits.StallTimeout, nil) {
			cancel(fmt.Errorf("it left while the broker was silent: %w", err))
		}
	})
	w.stop = sync.OnceFunc(func() {
		if cancel(nil); !reader.Stop() {
			_ = client.tcp.SetReadDeadline(time.Now()) // it fails on a closed socket, as the read will
			<-done
			_ = client.tcp.SetReadDeadline(time.Time{})
		}
	})
	return w
}

// readAhead returns an error if the client's input ends with no write with acks=0 in it.
func (w *waiting) readAhead() error {
	for w.requests.Buffered() < windowBytes {
		_, err := w.requests.Peek(w.requests.Buffered() + 1)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		}
		if err != nil {
			return err
		}
		if beginsOneWay(w.requests.Bytes()) {
			w.hasOneWay.Store(true)
			break
		}
	}
	return nil
}

// beginsOneWay reports whether a Produce request with acks=0 begins in frames.
func beginsOneWay(frames []byte) bool {
	for !wire.IsOneWay(frames) {
		frame := wire.Whole(frames)
		if frame == nil {
			return false
		}
		frames = frames[len(frame):]
	}
	return true
}
