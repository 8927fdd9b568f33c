//go:build e2e

package e2e

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/manifest"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/tools"
)

func composeServices(t *testing.T) manifest.Node {
	t.Helper()
	return manifest.Render(t, "docker-compose", "--file", "../deploy/compose/compose.yaml", "config")[0].At("services")
}

// mounted returns the content of the file that a service sees at path.
func mounted(t *testing.T, service manifest.Node, path string) string {
	t.Helper()
	for _, volume := range service.At("volumes").Items() {
		if rest, ok := strings.CutPrefix(path, volume.At("target").String()); ok {
			return fileText(t, volume.At("source").String()+rest)
		}
	}
	t.Fatalf("nothing is mounted at %s", path)
	return ""
}

func TestComposeFindsItsFilesAndPublishesOnLoopback(t *testing.T) {
	t.Parallel()
	services := composeServices(t)
	for name, service := range services.Map() {
		for _, host := range service.At("ports").Each("host_ip") {
			wantEqual(t, name+" publishes on", host, "127.0.0.1")
		}
		paths := service.At("volumes").Each("source")
		if context := service.At("build", "context").String(); context != "" {
			paths = append(paths, filepath.Join(context, "Dockerfile"))
		}
		for _, path := range paths {
			if _, err := os.Stat(path); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
	wantAccepted(t, mounted(t, services.At("kproxy"), "/etc/kproxy/kproxy.yaml"))
}

func TestComposePrometheusPassesPromtool(t *testing.T) {
	t.Parallel()
	tools.Require(t, "promtool")
	prometheus, dir := composeServices(t).At("prometheus"), t.TempDir()
	for _, target := range prometheus.At("volumes").Each("target") {
		if err := os.WriteFile(filepath.Join(dir, filepath.Base(target)), []byte(mounted(t, prometheus, target)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	report, err := proc.Output(exec.Command("promtool", "check", "config", filepath.Join(dir, "prometheus.yml")))
	if err != nil || !strings.Contains(report, "alerts.yaml") {
		t.Fatalf("want the alerts checked too, got %v and:\n%s", err, report)
	}
}

// The broker, kproxy and the clients run as processes, with their containers' settings.
func TestComposeTrafficFlows(t *testing.T) {
	t.Parallel()
	tools.Require(t, "kcat", "bash")
	services := composeServices(t)
	wantEqual(t, "image", services.At("kafka", "image").String(), "apache/kafka:"+string(kafka.Latest))

	broker := netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t))
	controller := netip.AddrPortFrom(loopback.Localhost, broker.Port()+1)
	env := map[string]string{}
	for name, value := range services.At("kafka", "environment").Map() {
		env[name] = value.String()
	}
	move := func(name string, pairs ...string) { env[name] = relocated(t, env[name], pairs...) }
	move("KAFKA_LISTENERS", "//:9092", "//"+broker.String(), "//:9093", "//"+controller.String())
	move("KAFKA_ADVERTISED_LISTENERS", "kafka:9092", broker.String())
	move("KAFKA_CONTROLLER_QUORUM_VOTERS", "kafka:9093", controller.String())
	env["KAFKA_LOG_DIRS"] = t.TempDir()
	kafka.Latest.StartAsImage(t, env, broker)

	config := mounted(t, services.At("kproxy"), "/etc/kproxy/kproxy.yaml")
	proxy := kproxy.Start(t, broker, relocated(t, config, "kafka:9092", "", "0.0.0.0:9192", "", "0.0.0.0:9190", ""))
	// In this order, since nothing here restarts a consumer that finds no topic.
	for _, side := range []struct{ role, direction string }{{"producer", "produce"}, {"consumer", "fetch"}} {
		for name, service := range services.Map() {
			if strings.HasSuffix(name, side.role) {
				proc.Start(t, name, composeClient(service, proxy.Addr))
			}
		}
		for _, topic := range []string{"logs", "orders", "clicks", "billing"} {
			proxy.AwaitAtLeast(t, "kproxy_topic_bytes_total peer=client direction="+side.direction+" topic="+topic, 1)
		}
	}
	for _, labels := range []string{
		"direction=produce peer=client codec=none format=v2",
		"direction=produce peer=client codec=gzip",
		"direction=produce peer=client format=v0",
		"direction=produce peer=broker codec=zstd",
		"direction=fetch peer=client codec=zstd",
		"direction=fetch peer=client format=v0",
	} {
		proxy.AwaitAtLeast(t, "kproxy_batches_total "+labels, 1)
	}
	proxy.AwaitMetric(t, "kproxy_rewrite_errors_total", 0)
}

func composeClient(service manifest.Node, bootstrap netip.AddrPort) *exec.Cmd {
	cmd := exec.Command("bash", filepath.Join(service.At("build", "context").String(), "client.sh"))
	for _, arg := range service.At("command").Items() {
		cmd.Args = append(cmd.Args, arg.String())
	}
	cmd.Env = append(os.Environ(), "BOOTSTRAP="+bootstrap.String())
	for name, value := range service.At("environment").Map() {
		cmd.Env = append(cmd.Env, name+"="+value.String())
	}
	return cmd
}
