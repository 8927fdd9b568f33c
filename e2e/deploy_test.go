//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/manifest"
	"kproxy/e2e/internal/proc"
)

// wantAccepted runs kproxy check on a rendered configuration, and returns what it prints.
func wantAccepted(t *testing.T, config string, env ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kproxy.yaml")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	check := exec.Command(kproxy.Binary(t), "check", "--config", path)
	check.Env = append(os.Environ(), env...)
	summary, err := proc.Output(check)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, config)
	}
	return summary
}

// relocated replaces pairs of old and new text. Each must occur: an address
// that was missed would have the test listen or dial off loopback.
func relocated(t *testing.T, text string, pairs ...string) string {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			t.Fatalf("no %q in:\n%s", pairs[i], text)
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

func fileText(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// wantReloadable checks that a container sees changes to a ConfigMap.
func wantReloadable(t *testing.T, pod, container manifest.Node, configMap string) {
	t.Helper()
	var source string
	for _, mount := range container.At("volumeMounts").Items() {
		wantEqual(t, "subPath", mount.At("subPath").String(), "")
		if mount.At("mountPath").String() == "/etc/kproxy" {
			source = pod.At("volumes", mount.At("name").String(), "configMap", "name").String()
		}
	}
	wantEqual(t, "ConfigMap at /etc/kproxy", source, configMap)
}

// wantRestricted checks what the Pod Security Standard of that name asks a container to set.
func wantRestricted(t *testing.T, pod, container manifest.Node) {
	t.Helper()
	wantEqual(t, "runAsNonRoot", pod.At("securityContext", "runAsNonRoot").String(), "true")
	wantEqual(t, "seccomp", pod.At("securityContext", "seccompProfile", "type").String(), "RuntimeDefault")
	wantEqual(t, "escalation", container.At("securityContext", "allowPrivilegeEscalation").String(), "false")
	wantEqual(t, "dropped", container.At("securityContext", "capabilities", "drop").String(), "[ALL]")
}
