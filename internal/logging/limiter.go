package logging

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// Each kind of line is written this many times in a window.
	burst  = 10
	window = 10 * time.Second
	// maxKinds bounds the table at each of its two grains.
	maxKinds = 128
	// maxKindBytes is how much of a text tells lines apart.
	maxKindBytes = 200
)

// telling are the attributes that make a line news. The first of them name a
// thing. The rest are errors, whose numbers are mostly ports and sizes.
var telling = [...]string{"reason", "node", "broker", "file", "cause", "error"}

const firstError = 4

// A kind is what similar lines have in common.
type kind struct {
	level   slog.Level
	message string
	values  [len(telling)]string
}

func kindOf(r slog.Record, scopes []scope) kind {
	k := kind{level: r.Level, message: head(r.Message)}
	note := func(a slog.Attr) bool {
		if i := slices.Index(telling[:], a.Key); i >= firstError {
			k.values[i] = head(withoutDigits(a.Value.Resolve().String()))
		} else if i >= 0 {
			k.values[i] = head(a.Value.Resolve().String())
		}
		return true
	}
	for _, s := range scopes {
		for _, a := range s.attrs {
			note(a)
		}
	}
	r.Attrs(note)
	return k
}

// head copies, so that the table does not keep a long text alive.
func head(text string) string { return strings.Clone(text[:min(len(text), maxKindBytes)]) }

func withoutDigits(text string) string {
	return strings.Map(func(r rune) rune {
		if '0' <= r && r <= '9' {
			return -1
		}
		return r
	}, text)
}

// A limiter counts lines by kind, through a window that the first of them opens.
type limiter struct {
	report *slog.Logger

	mu     sync.Mutex
	counts map[kind]int // nil between windows
	timer  *time.Timer
}

func (l *limiter) admit(k kind) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts == nil {
		l.counts, l.timer = map[kind]int{}, time.AfterFunc(window, l.flush)
	}
	// Clients can invent causes but not messages, so a flood of causes still
	// leaves room for a line that says something else.
	if l.counts[k] == 0 && len(l.counts) >= maxKinds {
		k = kind{level: k.level, message: withoutDigits(k.message)}
	}
	if l.counts[k] == 0 && len(l.counts) >= 2*maxKinds {
		k = kind{level: k.level}
	}
	l.counts[k]++
	return l.counts[k] <= burst
}

// flush ends the window.
func (l *limiter) flush() {
	l.mu.Lock()
	counts := l.counts
	if counts != nil {
		l.counts = nil
		l.timer.Stop()
	}
	l.mu.Unlock()

	for k, count := range counts {
		if count <= burst {
			continue
		}
		attrs := []slog.Attr{slog.Int("dropped", count-burst), slog.String("like", k.message)}
		for i, value := range k.values {
			if value != "" {
				attrs = append(attrs, slog.String(telling[i], value))
			}
		}
		l.report.LogAttrs(context.Background(), k.level, "dropped similar log lines", attrs...)
	}
}
