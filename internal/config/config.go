// Package config turns a YAML file, or command-line flags, into the options of
// the other packages. It takes the spellings that people ordinarily use, and
// answers everything else with the place, the value and what was probably meant.
package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"time"

	"gopkg.in/yaml.v3"

	"kproxy/internal/logging"
	"kproxy/proxy"
)

// maxFileBytes stops a log segment or a device, named by mistake, from being read whole.
const maxFileBytes = 1 << 20

// Config is a valid configuration.
type Config struct {
	// Proxy lacks only its Logger and Metrics.
	Proxy        proxy.Options
	AdminAddress string
	Pprof        bool
	MaxTopics    int
	MaxClients   int
	Zones        map[string][]netip.Prefix
	Shutdown     Shutdown
	Log          logging.Options
	// Source is zero for flags.
	Source Source
	// Warnings are about settings that are valid but probably not meant.
	Warnings []Problem

	security security
}

// Source is the file that a configuration was read from.
type Source struct{ Path, Content string }

// Shutdown times the way from a signal to the exit.
type Shutdown struct {
	// Delay is how long kproxy goes on serving after it stops being ready.
	Delay time.Duration
	// Drain is how long connections then have to finish.
	Drain time.Duration
}

func defaults() *Config {
	return &Config{
		Proxy: proxy.Options{
			Listen:   "127.0.0.1:9192",
			Routing:  proxy.Routing{Mode: proxy.Ports},
			Limits:   proxy.DefaultLimits(),
			Estimate: true,
		},
		AdminAddress: "127.0.0.1:9190",
		MaxTopics:    200,
		MaxClients:   100,
		Shutdown:     Shutdown{Drain: 20 * time.Second},
	}
}

// Load reads a configuration file. Its error has a line for each thing that is wrong.
func Load(path string) (*Config, error) {
	data, err := Read(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Read is the first half of Load: it returns the file's content.
func Read(path string) ([]byte, error) {
	data, err := readFile(path)
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		err = errors.New("the file is over 1MiB, so it is hardly a configuration")
	}
	return data, errors.Join(err, f.Close())
}

// Parse is the second half of Load.
func Parse(path string, data []byte) (*Config, error) {
	r := &report{file: path}
	root := readDocument(r, data)
	if root == nil {
		return nil, r.err()
	}
	c, err := decode(r, root)
	if err == nil {
		c.Source = Source{path, string(data)}
	}
	return c, err
}

func decode(r *report, root *yaml.Node) (*Config, error) {
	c := defaults()
	d := newDecoder(r, c.keys())
	d.section("", root)
	c.Proxy.Security = c.security.options()
	c.check(d, root.Line)
	if err := r.err(); err != nil {
		return nil, err
	}
	c.Warnings = inFileOrder(r.warnings)
	return c, nil
}
