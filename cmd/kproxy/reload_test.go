package main

import (
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
)

const (
	reloaded = "reloaded the configuration"
	refused  = "cannot reload the configuration; the last good one stays in force"
)

func storeAs(codec string) string { return "rules: [{produce: {codec: " + codec + "}}]\n" }

func (p *process) expectStored(codec string) {
	p.t.Helper()
	p.produce()
	p.awaitMetric(`kproxy_batches_total{codec="` + codec + `",direction="produce",format="v2",peer="broker"} 1`)
}

func (p *process) path(name string) string { return filepath.Join(p.cmd.Dir, name) }

func (p *process) reload(config string) {
	p.t.Helper()
	writeFile(p.t, p.path("k.yaml"), config)
	p.signal(syscall.SIGHUP)
}

// holdConnection opens one and returns a check that it still works. It is raw,
// since a client would dial again and hide a drop.
func (p *process) holdConnection() (check func()) {
	p.t.Helper()
	conn, err := net.Dial("tcp", p.addresses.Listen)
	must(p.t, err)
	p.t.Cleanup(func() { conn.Close() })
	check = func() {
		p.t.Helper()
		must(p.t, conn.SetDeadline(time.Now().Add(time.Minute)))
		_, err := conn.Write(new(kmsg.RequestFormatter).AppendRequest(nil, kmsg.NewPtrApiVersionsRequest(), 1))
		must(p.t, err)
		var size int32
		must(p.t, binary.Read(conn, binary.BigEndian, &size))
		_, err = io.CopyN(io.Discard, conn, int64(size))
		must(p.t, err)
	}
	check()
	return check
}

func TestReloadOnASignal(t *testing.T) {
	cluster := startCluster(t)
	base := baseConfig(cluster) + "shutdown: {delay: 1h}\n"
	p := start(t, command(t, base, "run", "--config", "k.yaml"))
	defer p.holdConnection()()

	p.reload(base + storeAs("zstd"))
	p.awaitLog(reloaded)
	p.expectStored("zstd")

	p.reload(base + storeAs("brotli"))
	expectOutput(t, "the cause", p.awaitLog(refused).Cause, `k.yaml:6: produce.codec: "brotli"`)
	p.awaitMetric("kproxy_config_reload_success 0")
	p.produce()
	p.awaitMetric(`{codec="zstd",direction="produce",format="v2",peer="broker"} 2`)

	p.reload(base + storeAs("gzip") + "limits: {max_connections: 1}")
	expectOutput(t, "the keys", p.awaitLog("these keys keep their running values until a restart").Keys, "limits.max_connections")
	p.awaitLog(reloaded)
	p.awaitMetric("kproxy_config_reload_success 1")
	p.expectStored("gzip")

	p.signal(syscall.SIGTERM)
	p.awaitLog("shutting down")
	p.reload(base + storeAs("lz4"))
	p.awaitLog(reloaded)
	p.expectStored("lz4")
}

func TestReloadOfZonesReachesOpenConnections(t *testing.T) {
	t.Parallel()
	base := configFor(brokertest.Start(t, brokertest.Kafka4()).Addr())
	p := start(t, command(t, base, "run", "--config", "k.yaml"))
	client := brokertest.Dial(t, p.addresses.Listen)
	write := brokertest.Produce(9, batchtest.V2(codec.None, batchtest.Text(0, 50)))
	client.Do(write)

	p.reload(base + "metrics: {zones: {near: 127.0.0.0/8}}\nrules: [{zones: near, produce: {codec: zstd}}]")
	p.awaitLog(reloaded)
	client.Do(write)
	p.awaitMetric(`kproxy_batches_total{codec="zstd",direction="produce",format="v2",peer="broker"} 1`)
	p.awaitMetric(`kproxy_zone_bytes_total{direction="produce",peer="client",zone="near"} 0`)
}

func TestReloadOfAChangedFile(t *testing.T) {
	t.Parallel()
	cluster := startCluster(t)
	p := startRun(t, cluster, "")
	defer p.holdConnection()()
	writeFile(t, p.path("k.yaml"), baseConfig(cluster)+storeAs("zstd"))
	p.awaitLog(reloaded)
	p.expectStored("zstd")
}

// The layout and the swap are the kubelet's.
func TestReloadOfAConfigMap(t *testing.T) {
	t.Parallel()
	cluster, mount := startCluster(t), t.TempDir()
	publish := func(version, config string) {
		must(t, os.Mkdir(filepath.Join(mount, version), 0o700))
		writeFile(t, filepath.Join(mount, version, "k.yaml"), config)
		must(t, os.Symlink(version, filepath.Join(mount, "..data_tmp")))
		must(t, os.Rename(filepath.Join(mount, "..data_tmp"), filepath.Join(mount, "..data")))
	}
	publish("..1", baseConfig(cluster))
	must(t, os.Symlink("..data/k.yaml", filepath.Join(mount, "k.yaml")))
	p := start(t, command(t, "", "run", "--config", filepath.Join(mount, "k.yaml")))
	defer p.holdConnection()()

	publish("..2", baseConfig(cluster)+storeAs("zstd"))
	must(t, os.RemoveAll(filepath.Join(mount, "..1")))
	p.awaitLog(reloaded)
	p.expectStored("zstd")
}

func TestReloadRetunesTheLogOfAnOpenConnection(t *testing.T) {
	cluster := startCluster(t)
	p := startRun(t, cluster, "")
	p.holdConnection()
	p.reload(strings.Replace(baseConfig(cluster), "format: json", "format: text, level: debug", 1))
	p.awaitText(`level=INFO msg="` + reloaded)
	p.signal(syscall.SIGTERM)
	p.awaitText(`level=DEBUG msg="connection closed"`)
}

func TestAHangUpWithNoFileToReadChangesNothing(t *testing.T) {
	cluster := startCluster(t)
	piped := command(t, "", "run", "--config", "/dev/stdin")
	piped.Stdin = strings.NewReader(baseConfig(cluster))
	p := start(t, piped)
	p.signal(syscall.SIGHUP)
	p.awaitLog("there is no configuration file")
	p.get("/readyz", http.StatusOK)

	p = launch(t, command(t, "", "run", "--upstream", cluster.ListenAddrs()[0], "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"))
	p.awaitText("msg=listening")
	p.signal(syscall.SIGHUP)
	p.awaitText("there is no configuration file")
	p.signal(syscall.SIGTERM)
	p.expectExit(0)
}
