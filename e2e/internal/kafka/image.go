package kafka

import (
	"net/netip"
	"path/filepath"
	"testing"

	"kproxy/e2e/internal/proc"
)

// ImageSetup runs what Kafka's container image does before it starts a broker:
// that turns KAFKA_* variables into a file, validates it, and formats the log
// folder. It returns the file's path.
func (v Version) ImageSetup(t testing.TB, env map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	setup := v.Java(t, "kafka.docker.KafkaDockerWrapper", "setup",
		"--default-configs-dir", t.TempDir(), "--mounted-configs-dir", t.TempDir(), "--final-configs-dir", dir)
	for name, value := range env {
		setup.Env = append(setup.Env, name+"="+value)
	}
	if _, err := proc.Output(setup); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(dir, "server.properties")
}

// StartAsImage starts a broker from its container's variables, and waits until it listens at addr.
func (v Version) StartAsImage(t testing.TB, env map[string]string, addr netip.AddrPort) {
	t.Helper()
	b := &Broker{Addr: addr, config: v.ImageSetup(t, env)}
	b.run(t, v)
	b.awaitListening(t, addr)
}
