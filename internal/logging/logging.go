// Package logging writes kproxy's log. Its level and format can change while it
// is in use, and no client can flood it, by many lines or by long ones.
package logging

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"sync"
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
	// writing is shared by the two formats, whose own locks are not.
	writing sync.Mutex
}

// New returns a Log that writes to w.
func New(w io.Writer, o Options) *Log {
	format := &slog.HandlerOptions{ReplaceAttr: shorten}
	l := &Log{text: slog.NewTextHandler(w, format), json: slog.NewJSONHandler(w, format)}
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

// Unlimited returns a logger that drops nothing. It is for what an operator causes.
func (l *Log) Unlimited() *slog.Logger { return slog.New(handler{log: l}) }

// Flush reports the dropped lines now, which an exit would leave untold.
func (l *Log) Flush() { l.limiter.flush() }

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
	h.log.writing.Lock()
	defer h.log.writing.Unlock()
	return format.Handle(ctx, r)
}
