// Package logging writes kproxy's log. Its level and format can change while it
// is in use, and no client can flood it, by many lines or by long ones.
// Nobody who logs waits for the reader of the log.
package logging

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"slices"
	"sync/atomic"
)

// Options say what is logged, and how.
type Options struct {
	Level slog.Level
	JSON  bool
}

// Log is the destination of any number of loggers. It is safe for concurrent use.
type Log struct {
	level      slog.LevelVar
	isJSON     atomic.Bool
	text, json slog.Handler
	limiter    limiter
	queue      queue
}

// New returns a Log that writes to w.
func New(w io.Writer, o Options) *Log {
	format := &slog.HandlerOptions{ReplaceAttr: shorten}
	l := &Log{}
	queued := queuedWriter{&l.queue, w}
	l.text, l.json = slog.NewTextHandler(queued, format), slog.NewJSONHandler(queued, format)
	l.queue.direct = func() slog.Handler {
		if l.isJSON.Load() {
			return slog.NewJSONHandler(w, format)
		}
		return slog.NewTextHandler(w, format)
	}
	l.limiter.report = l.Unlimited()
	l.Set(o)
	return l
}

// Set applies to every logger, also those that were derived earlier.
func (l *Log) Set(o Options) {
	l.level.Set(o.Level)
	l.isJSON.Store(o.JSON)
}

// Limited returns a logger that drops repeated lines at Info and above, and
// later says how many. It is for whatever a peer can cause.
func (l *Log) Limited() *slog.Logger { return slog.New(handler{log: l, limited: true}) }

// Unlimited returns a logger that keeps repeated lines. It is for what an operator causes.
func (l *Log) Unlimited() *slog.Logger { return slog.New(handler{log: l}) }

// Flush is for an exit. It reports the repeated lines that were dropped, and
// gives the waiting ones a second to be written.
func (l *Log) Flush() {
	l.limiter.flush()
	l.queue.flush()
}

// A queuedWriter takes one whole line in each call, as slog's handlers write them.
type queuedWriter struct {
	queue *queue
	w     io.Writer
}

func (q queuedWriter) Write(text []byte) (int, error) {
	text = bytes.Clone(text)
	q.queue.add(len(text), func() error {
		_, err := q.w.Write(text)
		return err
	})
	return len(text), nil
}

// A handler replays its With calls for each line, on the format then in force.
// Every connection derives a logger, and few ever write a line.
type handler struct {
	log     *Log
	limited bool
	scopes  []scope
}

// A scope is one call of WithGroup or WithAttrs.
type scope struct {
	group string
	attrs []slog.Attr
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.log.level.Level()
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler { return h.with(scope{attrs: attrs}) }

func (h handler) WithGroup(name string) slog.Handler { return h.with(scope{group: name}) }

func (h handler) with(s scope) handler {
	h.scopes = append(slices.Clip(h.scopes), s)
	return h
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	if h.limited && r.Level >= slog.LevelInfo && !h.log.limiter.admit(kindOf(r, h.scopes)) {
		return nil
	}
	format := h.log.text
	if h.log.isJSON.Load() {
		format = h.log.json
	}
	for _, s := range h.scopes {
		if s.group != "" {
			format = format.WithGroup(s.group)
		}
		format = format.WithAttrs(s.attrs)
	}
	return format.Handle(ctx, r)
}
