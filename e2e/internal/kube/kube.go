// Package kube runs a real Kubernetes API server. It validates, defaults and
// admits objects, but there is no controller or node, so no pod runs.
package kube

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/manifest"
	"kproxy/e2e/internal/pki"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

const kubeconfig = `
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters: [{name: test, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: test, user: {client-certificate: %q, client-key: %q}}]
`

// Server is a running API server.
type Server struct{ home string }

// Start runs an API server and its etcd, on loopback, until the test ends.
func Start(t testing.TB) Server {
	t.Helper()
	tools.Require(t, "etcd", "kube-apiserver", "kubectl")
	host, port := loopback.Localhost, loopback.Reserve(t)
	addr := netip.AddrPortFrom(host, port)
	etcdURL, peerURL := "http://"+netip.AddrPortFrom(host, port+1).String(), "http://"+netip.AddrPortFrom(host, port+2).String()
	proc.Start(t, "etcd", exec.Command("etcd", "--data-dir", filepath.Join(t.TempDir(), "etcd"),
		"--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "default="+peerURL))

	ca := pki.NewCA(t)
	serving, admin := ca.Issue(t, "kube-apiserver", host.String()), ca.Issue(t, "admin")
	apiServer := proc.Start(t, "kube-apiserver", exec.Command("kube-apiserver", "--etcd-servers", etcdURL,
		"--bind-address", host.String(), "--secure-port", fmt.Sprint(port),
		"--advertise-address", host.String(), "--endpoint-reconciler-type=none", // The reconciler refuses a loopback address.
		"--tls-cert-file", serving.File, "--tls-private-key-file", serving.KeyFile,
		"--client-ca-file", ca.File, "--anonymous-auth=false", "--authorization-mode=AlwaysAllow",
		"--service-cluster-ip-range=10.0.0.0/24", "--service-account-issuer=https://localhost",
		"--service-account-key-file", serving.File, "--service-account-signing-key-file", serving.KeyFile,
		"--disable-admission-plugins=ServiceAccount")) // No controller makes the account that it wants for a Pod.

	s := Server{home: t.TempDir()}
	if err := os.WriteFile(s.kubeconfig(), fmt.Appendf(nil, kubeconfig, addr, ca.File, admin.File, admin.KeyFile), 0o600); err != nil {
		t.Fatal(err)
	}
	client := http.Client{Timeout: suite.Patience, Transport: &http.Transport{TLSClientConfig: ca.Client(admin), DisableKeepAlives: true}}
	apiServer.WaitUpTo(t, suite.StartPatience, func() error {
		response, err := client.Get("https://" + addr.String() + "/readyz")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("/readyz: %s", response.Status)
		}
		return nil
	})
	return s
}

func (s Server) kubeconfig() string { return filepath.Join(s.home, "kubeconfig") }

// Namespace is where helm and kubectl act.
type Namespace struct {
	server Server
	name   string
}

// Restricted creates a namespace that enforces the Pod Security Standard of that name.
func (s Server) Restricted(t testing.TB) Namespace {
	t.Helper()
	n := Namespace{s, strings.ToLower(rand.Text())}
	err := n.Create(t, map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{
		"name": n.name, "labels": map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}})
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// Run runs helm or kubectl, and returns what it prints. A warning fails the
// test too: that is how the server reports deprecated and unknown fields.
func (n Namespace) Run(t testing.TB, tool string, args ...string) string {
	t.Helper()
	stdout, stderr, err := proc.Outputs(n.command(t, tool, args...))
	if err != nil {
		t.Fatal(err)
	}
	if strings.Contains(stderr, "Warning") {
		t.Errorf("%s %v: %s", tool, args, stderr)
	}
	return stdout
}

// Get returns an object as the server has stored it.
func (n Namespace) Get(t testing.TB, kind, name string) manifest.Node {
	t.Helper()
	return manifest.Parse(t, n.Run(t, "kubectl", "get", kind, name, "--output=yaml"))[0]
}

// Create sends an object to kubectl create, and returns the server's objection.
func (n Namespace) Create(t testing.TB, object map[string]any, flags ...string) error {
	t.Helper()
	text, err := json.Marshal(object)
	if err != nil {
		t.Fatal(err)
	}
	cmd := n.command(t, "kubectl", append([]string{"create", "--filename=-"}, flags...)...)
	cmd.Stdin = bytes.NewReader(text)
	_, err = proc.Output(cmd)
	return err
}

func (n Namespace) command(t testing.TB, tool string, args ...string) *exec.Cmd {
	t.Helper()
	tools.Require(t, tool)
	cmd := exec.Command(tool, append([]string{"--namespace", n.name}, args...)...)
	// Nothing is inherited, so that no variable can lead to the developer's own cluster.
	cmd.Env = []string{"HOME=" + n.server.home, "KUBECONFIG=" + n.server.kubeconfig()}
	return cmd
}
