package suite

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
)

// run is the state of the whole test binary.
var run struct {
	sync.Mutex
	cleanups []func()
	failed   bool
}

// Main runs the tests and then cleans up their shared fixtures. TestMain must call it.
func Main(m *testing.M) {
	run.failed = m.Run() != 0
	for _, cleanup := range slices.Backward(run.cleanups) {
		cleanup()
	}
}

// Shared returns a fixture that the first test to ask for it starts, and that
// lasts until all tests have ended. The fixture must not keep the TB.
func Shared[T any](start func(testing.TB) T) func(testing.TB) T {
	var (
		mu       sync.Mutex
		fixture  T
		started  bool
		failedIn string
	)
	return func(t testing.TB) T {
		t.Helper()
		mu.Lock()
		defer mu.Unlock()
		if failedIn != "" {
			t.Fatalf("a shared fixture did not start: see %s", failedIn)
		}
		if !started {
			defer func() { // start may end the goroutine
				if !started && !t.Skipped() {
					failedIn = t.Name()
				}
			}()
			fixture = start(wholeRun{t})
			started = true
		}
		return fixture
	}
}

// wholeRun is a TB whose cleanups wait for the end of the run, and which
// still lets them report when its own test is long over.
type wholeRun struct{ testing.TB }

func (wholeRun) Cleanup(f func()) {
	run.Lock()
	defer run.Unlock()
	run.cleanups = append(run.cleanups, f)
}

func (w wholeRun) TempDir() string {
	dir, err := os.MkdirTemp("", "kproxy-e2e-")
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (wholeRun) Failed() bool { return run.failed }

func (wholeRun) Logf(format string, args ...any) { fmt.Printf(format+"\n", args...) }
