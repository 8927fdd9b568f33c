package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func startCluster(t *testing.T) *kfake.Cluster {
	t.Helper()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "events"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	return cluster
}

// A process is "kproxy run", listening.
type process struct {
	t         *testing.T
	cmd       *exec.Cmd
	log       *bufio.Scanner
	addresses logLine
}

type logLine struct {
	Msg, Listen, Admin, Cause, Keys string
	Pid                             int
}

func baseConfig(cluster *kfake.Cluster) string { return configFor(cluster.ListenAddrs()[0]) }

func configFor(broker string) string {
	return fmt.Sprintf(`upstream: {bootstrap: %q}
listen: {address: "127.0.0.1:0"}
admin: {address: "127.0.0.1:0"}
log: {format: json}
`, broker)
}

func startRun(t *testing.T, cluster *kfake.Cluster, moreConfig string) *process {
	t.Helper()
	return start(t, command(t, baseConfig(cluster)+moreConfig, "run", "--config", "k.yaml"))
}

// start needs a log in JSON.
func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := launch(t, cmd)
	p.addresses = p.awaitLog("listening")
	return p
}

func launch(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	stderr, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it by then
	return &process{t: t, cmd: cmd, log: bufio.NewScanner(stderr)}
}

func (p *process) awaitText(text string) {
	p.t.Helper()
	for p.log.Scan() {
		if strings.Contains(p.log.Text(), text) {
			return
		}
	}
	p.t.Fatalf("the log ended without %q", text)
}

func (p *process) awaitLog(message string) logLine {
	p.t.Helper()
	for p.log.Scan() {
		var line logLine
		if err := json.Unmarshal(p.log.Bytes(), &line); err != nil {
			p.t.Fatalf("log line %q: %v", p.log.Text(), err)
		}
		if strings.HasPrefix(line.Msg, message) {
			return line
		}
	}
	p.t.Fatalf("the log ended without %q", message)
	return logLine{}
}

func (p *process) signal(s os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.t.Fatal(err)
	}
}

func (p *process) expectExit(want int) {
	p.t.Helper()
	if status := exitStatus(p.t, p.cmd.Wait()); status != want {
		p.t.Errorf("exit status %d, want %d", status, want)
	}
}

func (p *process) get(path string, status int) string {
	p.t.Helper()
	resp, err := http.Get("http://" + p.addresses.Admin + path)
	if err != nil {
		p.t.Fatal(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status {
		p.t.Fatalf("%s: status %d (%v), want %d", path, resp.StatusCode, err, status)
	}
	return string(body)
}

// awaitMetric polls, since a batch may be counted just after it is acknowledged.
func (p *process) awaitMetric(text string) {
	p.t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !strings.Contains(p.get("/metrics", http.StatusOK), text); {
		if time.Now().After(deadline) {
			p.t.Fatalf("/metrics has no %s", text)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (p *process) produce() {
	p.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(p.addresses.Listen), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.DisableClientMetrics())
	if err != nil {
		p.t.Fatal(err)
	}
	defer client.Close()
	record := &kgo.Record{Topic: "events", Value: make([]byte, 1000)}
	if err := client.ProduceSync(p.t.Context(), record).FirstErr(); err != nil {
		p.t.Fatal(err)
	}
}

func TestRunServesUntilASignal(t *testing.T) {
	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			p := startRun(t, startCluster(t), "rules: [{produce: {codec: zstd}}]")
			p.get("/readyz", http.StatusOK)
			p.produce()
			p.awaitMetric(`version="1.2.3"`)
			p.awaitMetric("go_goroutines ")
			p.awaitMetric(`kproxy_batches_total{codec="zstd",direction="produce",format="v2",peer="broker"} 1`)
			p.signal(signal)
			p.expectExit(0)
		})
	}
}

func TestRunKeepsServingDuringTheDelayUntilASecondSignal(t *testing.T) {
	p := startRun(t, startCluster(t), "shutdown: {delay: 1h}")
	p.signal(syscall.SIGTERM)
	p.awaitLog("shutting down")
	p.get("/readyz", http.StatusServiceUnavailable)
	p.get("/livez", http.StatusOK)
	p.produce()
	p.signal(syscall.SIGTERM)
	p.expectExit(1)
}

func TestRunCutsWhatOutlastsTheDrain(t *testing.T) {
	cluster := startCluster(t)
	arrived := make(chan struct{})
	cluster.ControlKey(kmsg.ListGroups.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		close(arrived)
		return nil, nil, true // never answered
	})
	p := startRun(t, cluster, "shutdown: {drain: 50ms}")
	conn, err := net.Dial("tcp", p.addresses.Listen)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, kmsg.NewPtrListGroupsRequest(), 1)); err != nil {
		t.Fatal(err)
	}
	<-arrived
	p.signal(syscall.SIGTERM)
	p.awaitLog("shutdown.drain is over")
	p.expectExit(0)
}

func TestRunSaysThatAPortIsInUse(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	upstream := startCluster(t).ListenAddrs()[0]
	for flag, other := range map[string]string{"--listen": "--admin", "--admin": "--listen"} {
		out, err := command(t, "", "run", "--upstream", upstream, flag, taken.Addr().String(), other, "127.0.0.1:0").CombinedOutput()
		if status := exitStatus(t, err); status != 1 || strings.Count(string(out), "\n") != 1 {
			t.Errorf("%s: exit status %d and %q, want 1 and one line", flag, status, out)
		}
		expectOutput(t, flag, string(out), taken.Addr().String()+": bind: address already in use")
	}
}
