// Package reload keeps a running kproxy in step with its configuration file.
package reload

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"strings"
	"time"

	"kproxy/internal/config"
)

// The file is polled, since only reading through its path sees every way of
// changing it: in place, by a rename, or by a swapped link to a folder.
const pollInterval = time.Second

// Options say what to watch and whom to tell. All are required.
type Options struct {
	// Running is the configuration that kproxy started with.
	Running *config.Config
	// Apply puts a configuration in force, or changes nothing.
	Apply func(*config.Config) error
	// Loaded is told whether the file, as it is now, could be loaded.
	Loaded func(ok bool)
	Log    *slog.Logger
}

// Run reloads on each signal and when the file changes, until ctx ends.
func Run(ctx context.Context, signals <-chan os.Signal, o Options) {
	source := o.Running.Source
	w := watcher{Options: o, path: source.Path, previous: reading{content: source.Content}}
	var polls <-chan time.Time
	if isPipe(w.path) {
		w.path = ""
	}
	if w.path != "" {
		polls = time.Tick(pollInterval)
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-polls:
			w.poll()
		case <-signals:
			if w.path == "" {
				w.Log.Warn("there is no configuration file to reload")
				continue
			}
			w.load(w.read())
		}
	}
}

// isPipe is true of --config <(...), which a second read finds empty or waits on.
func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular()
}

type watcher struct {
	Options
	path     string
	previous reading
	// failure is the error last logged, or "" if the last load was good.
	failure string
}

type reading struct {
	content string
	err     error
}

func (w *watcher) read() reading {
	data, err := config.Read(w.path)
	w.previous = reading{string(data), err}
	return w.previous
}

func (w *watcher) poll() {
	before := w.previous
	switch now := w.read(); {
	case now.content != before.content || (now.err == nil) != (before.err == nil):
		// An editor may be half-way through, and half a file can be valid.
	case w.failure != "" || now.content != w.Running.Source.Content:
		// A failure is retried, since a certificate may arrive after the file that names it.
		w.load(now)
	}
}

func (w *watcher) load(r reading) {
	err := r.err
	if err == nil {
		err = w.apply(r.content)
	}
	if err == nil {
		w.failure = ""
		w.Loaded(true)
		w.Log.Info("reloaded the configuration", "file", w.path)
	} else if w.failure != err.Error() {
		w.failure = err.Error()
		w.Loaded(false)
		w.Log.Error("cannot reload the configuration; the last good one stays in force", "file", w.path, "cause", err)
	}
}

func (w *watcher) apply(content string) error {
	next, err := config.Parse(w.path, []byte(content))
	if err != nil {
		return err
	}
	inForce, needRestart := w.Running.Reloaded(next)
	if err := w.Apply(inForce); err != nil {
		// The same fault, if it is in those files, but in words that are safe to log.
		_, safe := config.LoadCredentials(inForce.Proxy.Security)
		return cmp.Or(safe, err)
	}
	w.Running = inForce
	for _, warning := range next.Warnings {
		w.Log.Warn(warning.String())
	}
	if len(needRestart) > 0 {
		w.Log.Warn("these keys keep their running values until a restart", "file", w.path, "keys", strings.Join(needRestart, ", "))
	}
	return nil
}
