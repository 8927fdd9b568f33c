//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

var (
	guideBlock  = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	guideGrowth = regexp.MustCompile(`^\S+: (\d+) bytes\n$`)
)

// guideReader does what docs/guide.md says, block by block.
type guideReader struct {
	t         *testing.T
	dir       string
	proxy     *kproxy.Proxy
	partition *kafka.Partition
	// functions are the shell functions that the page has defined so far.
	functions string
	// shown and measured are the log's growth at each send: on the page, and in this run.
	shown, measured []int
}

// followGuide does so on a new topic.
func followGuide(t *testing.T, cluster *kafka.Cluster) *guideReader {
	t.Helper()
	p := cluster.NewPartition(t)
	r := &guideReader{t: t, dir: t.TempDir(), partition: p, proxy: &kproxy.Proxy{
		Addr:  netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t)),
		Admin: netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t)),
	}}
	r.proxy.Config = filepath.Join(r.dir, "kproxy.yaml")
	page := strings.NewReplacer(
		"clicks", p.Topic,
		"127.0.0.1:9092", cluster.Addr().String(),
		"127.0.0.1:9192", r.proxy.Addr.String(),
		"127.0.0.1:9190", r.proxy.Admin.String(),
		"/var/lib/kafka/data", describeLogDir(kafka.Dial(t, cluster.Addr()), 4, p).Dir,
	).Replace(fileText(t, "../docs/guide.md"))

	for _, block := range guideBlock.FindAllStringSubmatch(page, -1) {
		switch kind, text := block[1], block[2]; {
		case kind == "yaml":
			r.configure(text)
		case kind == "sh" && strings.HasPrefix(text, "kproxy run "):
			r.start(text)
		case kind == "sh":
			r.functions += text
		case kind == "console":
			for _, step := range strings.Split("\n"+text, "\n$ ")[1:] {
				command, shown, _ := strings.Cut(step, "\n")
				r.run(command, strings.TrimSuffix(shown, "\n")+"\n")
			}
		default:
			t.Fatalf("the guide has a block that this test cannot run:\n%s", block[0])
		}
	}
	return r
}

func TestTheGuideShrinksTheLogAndRollsBack(t *testing.T) {
	t.Parallel()
	tools.Require(t, "kcat")
	tools.Require(t, "curl")
	cluster := oneBroker(t)
	var r *guideReader
	suite.WaitUpTo(t, 3*suite.Patience, func() error {
		r = followGuide(t, cluster)
		return stallSince(t, r.proxy, 0)
	})
	for _, text := range []string{"Busiest clients", "web-*", "Produced bytes that brokers took", "Merged writes"} {
		wantOnPage(t, r.proxy, text)
	}

	sends := []struct {
		name    string
		shrinks bool
	}{
		{"with no rule", false},
		{"a chosen client at 5%", true},
		{"another client at 5%", false},
		{"that client at 100%", true},
		{"the chosen client after the rollback", false},
		{"the other after the rollback", false},
	}
	if len(r.measured) != len(sends) {
		t.Fatalf("the guide sends %d times, want %d", len(r.measured), len(sends))
	}
	const recordsPerSend = 2000
	compressed := make([]bool, len(sends))
	var offset int
	for _, b := range r.partition.Stored(t) {
		if b.Codec == batch.Zstd {
			compressed[offset/recordsPerSend] = true
		}
		offset += len(b.Records)
	}
	for i, send := range sends {
		t.Logf("%s: the log grew by %d bytes", send.name, r.measured[i])
		wantEqual(t, "zstd in the log, "+send.name, compressed[i], send.shrinks)
		if !send.shrinks {
			wantEqual(t, "growth, "+send.name, r.measured[i], r.measured[0])
			wantEqual(t, "growth on the page, "+send.name, r.shown[i], r.measured[0])
		} else if limit := r.measured[0] / 3; r.measured[i] > limit || r.shown[i] > limit {
			t.Errorf("%s: the log grew by %d bytes, and %d on the page; want at most %d", send.name, r.measured[i], r.shown[i], limit)
		}
	}
}

// configure replaces kproxy.yaml, with the test's ports in place of the default
// ones, and waits for a running kproxy to notice.
func (r *guideReader) configure(yaml string) {
	r.t.Helper()
	reloads := func() int { return strings.Count(r.proxy.Log(), "reloaded the configuration") }
	running, before := r.proxy.Process != nil, 0
	if running {
		before = reloads()
	}
	yaml += fmt.Sprintf("listen: {address: %q}\nadmin: {address: %q}\n", r.proxy.Addr, r.proxy.Admin)
	if err := os.WriteFile(r.proxy.Config+".new", []byte(yaml), 0o600); err != nil {
		r.t.Fatal(err)
	}
	if err := os.Rename(r.proxy.Config+".new", r.proxy.Config); err != nil {
		r.t.Fatal(err)
	}
	if running {
		r.proxy.WaitFor(r.t, func() error {
			if reloads() == before {
				return fmt.Errorf("no reload of:\n%s", yaml)
			}
			return nil
		})
	}
}

func (r *guideReader) shell(ctx context.Context, command string) *exec.Cmd {
	r.t.Helper()
	cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", r.functions+command)
	cmd.Dir = r.dir
	cmd.Env = append(os.Environ(), "no_proxy=127.0.0.1", "PATH="+filepath.Dir(kproxy.Binary(r.t))+string(os.PathListSeparator)+os.Getenv("PATH"))
	return cmd
}

func (r *guideReader) start(command string) {
	r.t.Helper()
	r.proxy.Process = proc.Start(r.t, "the guide's kproxy", r.shell(context.Background(), "exec "+command))
	r.proxy.WaitFor(r.t, func() error {
		_, err := r.proxy.Get("/readyz")
		return err
	})
}

// run wants the output that the page shows, where "..." stands for any text.
func (r *guideReader) run(command, shown string) {
	r.t.Helper()
	output := func() (string, error) {
		ctx, cancel := context.WithTimeout(r.t.Context(), suite.Patience)
		defer cancel()
		return proc.Output(r.shell(ctx, command))
	}
	if strings.HasPrefix(command, "send ") {
		got, err := output()
		if err != nil {
			r.t.Fatalf("%s: %v", command, err)
		}
		r.shown, r.measured = append(r.shown, r.growth(shown)), append(r.measured, r.growth(got))
		return
	}
	// The other commands only read, so they are repeated until the metrics have caught up.
	want := regexp.MustCompile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(shown)), `\.\.\.`, ".*") + `$`)
	r.proxy.WaitFor(r.t, func() error {
		got, err := output()
		if err != nil {
			return fmt.Errorf("%s: %w", command, err)
		}
		if !want.MatchString(strings.TrimSpace(got)) {
			return fmt.Errorf("%s printed\n%s\nand the guide shows\n%s", command, got, shown)
		}
		return nil
	})
}

func (r *guideReader) growth(output string) int {
	r.t.Helper()
	match := guideGrowth.FindStringSubmatch(output)
	if match == nil {
		r.t.Fatalf("no size in %q", output)
	}
	size, err := strconv.Atoi(match[1])
	if err != nil {
		r.t.Fatal(err)
	}
	return size
}
