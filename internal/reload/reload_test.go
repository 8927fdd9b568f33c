package reload

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"kproxy/internal/config"
	"kproxy/internal/credentials"
)

const (
	minimal  = "upstream: {bootstrap: kafka:9092}\n"
	oneRule  = minimal + "rules:\n- {topics: a, produce: {}}\n"
	twoRules = oneRule + "- produce: {codec: zstd}\n"

	reloaded = `level=INFO msg="reloaded the configuration"`
	refused  = `level=ERROR msg="cannot reload the configuration; the last good one stays in force"`
)

// A rig is a watcher on a fake clock, and all that it has done.
type rig struct {
	*testing.T
	path    string
	signals chan os.Signal

	mu      sync.Mutex
	log     strings.Builder
	inForce *config.Config
	bad     bool
}

func watch(t *testing.T, content string, test func(*rig)) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "k.yaml")
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, path: path, signals: make(chan os.Signal)}
		r.write("password", "hunter2")
		r.write("k.yaml", content)
		var err error
		if r.inForce, err = config.Load(path); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go Run(ctx, r.signals, Options{Running: r.inForce, Apply: r.apply, Loaded: r.loaded, Log: slog.New(slog.NewTextHandler(r, nil))})
		synctest.Wait()
		test(r)
	})
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

func (r *rig) apply(c *config.Config) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, err := credentials.Load(c.Proxy.Security)
	if err == nil {
		r.inForce = c
	}
	return err
}

func (r *rig) loaded(ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bad = !ok
}

func (r *rig) write(name, content string) {
	r.Helper()
	if err := os.WriteFile(filepath.Join(filepath.Dir(r.path), name), []byte(content), 0o600); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) polls(n int) {
	time.Sleep(time.Duration(n) * pollInterval)
	synctest.Wait()
}

func (r *rig) hangUp() {
	r.signals <- syscall.SIGHUP
	synctest.Wait()
}

func (r *rig) expectLog(text string, want int) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := strings.Count(r.log.String(), text); got != want {
		r.Errorf("%q occurs %d times, want %d, in:\n%s", text, got, want, &r.log)
	}
}

func (r *rig) expect(rules int, bad bool) {
	r.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := len(r.inForce.Proxy.Rules); got != rules || r.bad != bad {
		r.Errorf("%d rules and a bad file is %v, want %d and %v", got, r.bad, rules, bad)
	}
}

func TestAFileIsAppliedOnceItHasStoppedChanging(t *testing.T) {
	watch(t, minimal, func(r *rig) {
		r.polls(5)
		for _, partial := range []string{"", oneRule, twoRules} {
			r.write("k.yaml", partial)
			r.polls(1)
			r.expect(0, false)
		}
		r.polls(1)
		r.expect(2, false)
		r.polls(5)
		r.expectLog(reloaded, 1)
		r.expectLog("\n", 1)
	})
}

func TestASignalReloadsAtOnceAndOnlyOnce(t *testing.T) {
	watch(t, minimal, func(r *rig) {
		r.write("k.yaml", oneRule)
		r.hangUp()
		r.expect(1, false)
		r.polls(5)
		r.expectLog(reloaded, 1)
		r.hangUp() // for the certificates
		r.expectLog(reloaded, 2)
	})
}

func TestEachErrorIsLoggedOnceAndUndoingItClearsIt(t *testing.T) {
	watch(t, oneRule, func(r *rig) {
		r.write("k.yaml", twoRules+"log: {level: loud}")
		r.polls(9)
		r.expect(1, true)
		r.expectLog(refused, 1)
		r.expectLog("k.yaml:5: log.level", 1)
		if err := os.Remove(r.path); err != nil {
			r.Fatal(err)
		}
		r.polls(9)
		r.expect(1, true)
		r.expectLog(refused, 2)
		r.write("k.yaml", oneRule)
		r.polls(2)
		r.expect(1, false)
	})
}

func TestAFileThatArrivesLateIsPickedUp(t *testing.T) {
	const login = "upstream: {bootstrap: kafka:9092, shared_identity: true, sasl: {mechanism: scram-sha-256, username: u, password_file: password}}\n"
	watch(t, login, func(r *rig) {
		r.write("k.yaml", strings.Replace(login, ": password", ": swordfish", 1)+"rules: [produce: {}]")
		r.polls(5)
		r.expect(0, true)
		r.expectLog("upstream.sasl.password_file: no such file", 1)
		r.expectLog("swordfish", 0)
		r.write("swordfish", "hunter3")
		r.polls(1)
		r.expect(1, false)
	})
}

func TestKeysThatNeedARestartAreNamedUntilTheyAreTakenBack(t *testing.T) {
	const fixed, named = "limits: {memory: 1GiB}\nshutdown: {delay: 1s}", `keys="limits.memory, shutdown.delay"`
	watch(t, minimal, func(r *rig) {
		for i, rules := range []string{oneRule, twoRules} {
			r.write("k.yaml", rules+fixed)
			r.polls(5)
			r.expect(i+1, false)
			r.expectLog(named, i+1)
		}
		r.write("k.yaml", twoRules)
		r.polls(2)
		r.expectLog(reloaded, 3)
		r.expectLog("restart", 2)
	})
}
