package logging

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"
)

// An output can be read while the limiter's timer may write.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(line)
}

// String first lets the queue be written.
func (o *output) String() string {
	synctest.Wait()
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// inBubble runs a test on a fake clock, with a fresh log.
func inBubble(t *testing.T, o Options, test func(t *testing.T, l *Log, out *output)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var out output
		l := New(&out, o)
		defer l.Flush()
		test(t, l, &out)
	})
}

func expectCount(t *testing.T, out *output, text string, want int) {
	t.Helper()
	if got := strings.Count(out.String(), text); got != want {
		t.Errorf("%q occurs %d times, want %d, in:\n%.3000s", text, got, want, out)
	}
}

func letters(n int) string {
	return strings.Map(func(r rune) rune { return r - '0' + 'a' }, strconv.Itoa(n))
}

func TestSetReachesLoggersThatWereDerivedEarlier(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, l *Log, out *output) {
		parent := l.Limited().With("a", 1).WithGroup("g").With("b", 2)
		log, _ := parent.With("c", 3), parent.With("sibling", 4)
		log.Debug("hidden")
		log.Info("first")
		l.Set(Options{Level: slog.LevelDebug, JSON: true})
		log.Debug("second")
		expectCount(t, out, "\n", 2)
		expectCount(t, out, "msg=first a=1 g.b=2 g.c=3\n", 1)
		expectCount(t, out, `"msg":"second","a":1,"g":{"b":2,"c":3}}`, 1)
	})
}

func TestAFloodIsCountedAndHidesNothingElse(t *testing.T) {
	inBubble(t, Options{Level: slog.LevelDebug}, func(t *testing.T, l *Log, out *output) {
		log := l.Limited()
		for i := range 500 {
			log.With("client", i).Warn("closed", "reason", "stall", "cause", fmt.Errorf("stalled after %d bytes", i))
			log.Debug("detail")
			l.Unlimited().Info("reloaded")
		}
		log.Warn("closed", "reason", "stall", "cause", errors.New("a TLS hello"))
		for node := range 30 {
			log.With("node", node).Info("routing")
		}
		expectCount(t, out, "stalled after", burst)
		expectCount(t, out, "a TLS hello", 1)
		expectCount(t, out, "routing", 30)
		expectCount(t, out, "detail", 500)
		expectCount(t, out, "reloaded", 500)
		expectCount(t, out, "dropped", 0)

		time.Sleep(window)
		synctest.Wait()
		expectCount(t, out, "msg=\"dropped", 1)
		expectCount(t, out, `level=WARN msg="dropped similar log lines" dropped=490 like=closed reason=stall`, 1)
		log.Warn("closed", "reason", "stall", "cause", "stalled after 777 bytes")
		expectCount(t, out, "777 bytes", 1)
	})
}

func TestInventedTextCannotGrowTheTableOrTheLog(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, l *Log, out *output) {
		const lines = 5000
		log := l.Limited()
		for i := range lines {
			log.Warn("closed", "cause", letters(i))
		}
		log.Warn("cannot reach the broker")
		expectCount(t, out, "msg=closed", maxKinds+burst)
		expectCount(t, out, "cannot reach", 1)
		for i := range lines {
			log.Warn(letters(i))
		}
		if n := len(l.limiter.counts); n > 2*maxKinds+1 {
			t.Errorf("the table has %d entries", n)
		}
		l.Flush()
		expectCount(t, out, fmt.Sprintf("dropped=%d like=closed", lines-maxKinds-burst), 1)
	})
}

func TestClientTextStaysQuotedOnOneLine(t *testing.T) {
	const text = "a\nlevel=ERROR msg=forged\r\x1b[2J\"\\\u2028\xff\x00"
	for _, isJSON := range []bool{false, true} {
		for _, text := range []string{text, strings.Repeat(text, 1000)} {
			inBubble(t, Options{JSON: isJSON}, func(t *testing.T, l *Log, out *output) {
				for range burst + 1 {
					l.Limited().With("client_id", text).Warn(text, "cause", errors.New(text), "topics", []string{text})
				}
				l.Flush()
				expectCount(t, out, "\n", burst+1)
				for line := range strings.Lines(out.String()) {
					if !utf8.ValidString(line) || strings.ContainsAny(line, "\r\x1b\x00\u2028") || isJSON && !json.Valid([]byte(line)) {
						t.Fatalf("raw text in %q", line)
					}
				}
			})
		}
	}
	inBubble(t, Options{}, func(t *testing.T, l *Log, out *output) {
		l.Limited().Info("closed", "client_id", text)
		expectCount(t, out, "client_id="+strconv.Quote(text), 1)
	})
}

func TestLongValuesAreCutButNotAStack(t *testing.T) {
	inBubble(t, Options{JSON: true}, func(t *testing.T, l *Log, out *output) {
		long := "start" + strings.Repeat("é", 8<<10) + "end"
		panicked := fmt.Errorf("%s\n%s", long, debug.Stack())
		l.Limited().With("client_id", long).Error("panic", "cause", errors.New(long), "stack", long, "error", panicked)
		var line map[string]string
		if err := json.Unmarshal([]byte(out.String()), &line); err != nil {
			t.Fatal(err)
		}
		for _, key := range []string{"client_id", "cause"} {
			if v := line[key]; len(v) > 2100 || !strings.HasPrefix(v, "start") || !strings.HasSuffix(v, "end") || !strings.Contains(v, "bytes cut") {
				t.Errorf("%s is %q", key, v)
			}
		}
		if line["stack"] != long || line["error"] != panicked.Error() {
			t.Error("the stack was changed")
		}
	})
}

func TestLinesSurviveAChangeOfFormat(t *testing.T) {
	inBubble(t, Options{}, func(t *testing.T, l *Log, out *output) {
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for i := range 200 {
					l.Set(Options{JSON: i%2 == 0})
					l.Unlimited().Info("line")
				}
			})
		}
		wg.Wait()
		expectCount(t, out, "\n", 800)
	})
}
