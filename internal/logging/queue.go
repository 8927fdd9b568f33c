package logging

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// queueBytes holds a few thousand lines.
	queueBytes = 1 << 20
	// lineBytes is about what a line costs beside its text.
	lineBytes = 256
	// flushPatience is how long an exit waits for the log's reader.
	flushPatience = time.Second
)

// A queue hands lines to one goroutine, so that nobody else waits for the log's
// reader. That goroutine runs only while there are lines, so it needs no stopping.
type queue struct {
	// direct returns the handler that tells of dropped lines, past the queue.
	direct  func() slog.Handler
	dropped atomic.Uint64

	mu    sync.Mutex
	lines []line
	bytes int           // of lines, and of those being written
	idle  chan struct{} // closed when the goroutine ends, and nil without one

	told uint64 // the goroutine's own: how many drops the log has been told of
}

type line struct {
	bytes int
	write func() error
}

func (q *queue) add(textBytes int, write func() error) {
	l := line{textBytes + lineBytes, write}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes > 0 && q.bytes+l.bytes > queueBytes {
		q.dropped.Add(1)
		return
	}
	q.lines, q.bytes = append(q.lines, l), q.bytes+l.bytes
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.writeLines()
	}
}

func (q *queue) writeLines() {
	for lines := q.take(); lines != nil; lines = q.take() {
		for i, l := range lines {
			if !written(l.write) {
				q.dropped.Add(1)
			}
			lines[i] = line{}
			q.mu.Lock()
			q.bytes -= l.bytes
			q.mu.Unlock()
		}
		q.tellOfDrops()
	}
}

// take returns the waiting lines. With none, the goroutine must end.
func (q *queue) take() []line {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines := q.lines
	if q.lines = nil; lines == nil {
		close(q.idle)
		q.idle = nil
	}
	return lines
}

func (q *queue) tellOfDrops() {
	dropped := q.dropped.Load()
	if dropped == q.told {
		return
	}
	r := slog.NewRecord(time.Now(), slog.LevelError, "dropped log lines that the log's reader did not take", 0)
	r.AddAttrs(slog.Uint64("dropped", dropped-q.told))
	if written(func() error { return q.direct().Handle(context.Background(), r) }) {
		q.told = dropped
	}
}

// written survives a caller's handler that panics: a line is not worth the process.
func written(write func() error) (ok bool) {
	defer func() { _ = recover() }()
	return write() == nil
}

// flush waits until the lines are written, or for flushPatience.
func (q *queue) flush() {
	q.mu.Lock()
	idle := q.idle
	q.mu.Unlock()
	if idle == nil {
		return
	}
	select {
	case <-idle:
	case <-time.After(flushPatience):
	}
}

// Queued is a logger that never waits for its destination.
type Queued struct {
	Logger *slog.Logger
	// Dropped returns how many lines did not fit the queue, or could not be written.
	Dropped func() uint64
	// Flush gives the waiting lines a second to be written.
	Flush func()
}

// Queue puts a queue in front of any logger. That of a Log has one already, which its owner flushes.
func Queue(logger *slog.Logger) Queued {
	if own, ok := logger.Handler().(handler); ok {
		return Queued{logger, own.log.queue.dropped.Load, func() {}}
	}
	q := &queue{direct: logger.Handler}
	return Queued{slog.New(queuedHandler{queue: q, next: logger.Handler()}), q.dropped.Load, q.flush}
}

// A queuedHandler passes records on later, so what is logged must not change afterwards.
type queuedHandler struct {
	queue *queue
	next  slog.Handler
	// bytes is what the attributes in next keep alive.
	bytes int
}

func (h queuedHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h queuedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		h.bytes += textBytes(a)
	}
	h.next = h.next.WithAttrs(attrs)
	return h
}

func (h queuedHandler) WithGroup(name string) slog.Handler {
	h.next = h.next.WithGroup(name)
	return h
}

func (h queuedHandler) Handle(ctx context.Context, r slog.Record) error {
	bytes := h.bytes + len(r.Message)
	for a := range r.Attrs {
		bytes += textBytes(a)
	}
	r = r.Clone()
	h.queue.add(bytes, func() error { return h.next.Handle(ctx, r) })
	return nil
}

func textBytes(a slog.Attr) int { return len(a.Key) + len(a.Value.String()) }
