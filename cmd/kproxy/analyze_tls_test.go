package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// selfSigned returns a configuration for either end, and its certificate and key as PEM.
func selfSigned(t *testing.T) (*tls.Config, string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	pair, err := tls.X509KeyPair(both, both)
	must(t, err)
	pool := x509.NewCertPool()
	pool.AddCert(pair.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert}, string(both)
}

func TestAnalyzeConnectsAsKproxyItself(t *testing.T) {
	secure, certificate := selfSigned(t)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.SeedTopics(1, "events"),
		kfake.TLS(secure), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "app", "hunter2"))
	must(t, err)
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DialTLSConfig(secure),
		kgo.SASL(scram.Auth{User: "app", Pass: "hunter2"}.AsSha256Mechanism()), kgo.DisableClientMetrics())
	must(t, err)
	defer client.Close()
	must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "events", Value: make([]byte, 1000)}).FirstErr())

	const (
		own   = "tls: {enabled: true, ca_file: c.pem, cert_file: c.pem, key_file: c.pem}, shared_identity: true, "
		login = "sasl: {mechanism: scram-sha-256, username: app, password_file: %s}"
	)
	for _, tc := range []struct {
		name, upstream string
		status         int
		want           string
	}{
		{"certificate and login", own + fmt.Sprintf(login, "right"), 0, "events"},
		{"wrong password", own + fmt.Sprintf(login, "wrong"), 1, "check upstream.tls and upstream.sasl"},
		{"no TLS", "tls: {}", 1, "check upstream.tls and upstream.sasl"},
		{"no password", own + fmt.Sprintf(login, "hunter2"), 1, "upstream.sasl.password_file: no such file"},
		{"unknown authority", "tls: {enabled: true}", 1, "unknown authority"},
		{"identities", "tls: {enabled: true, ca_file: c.pem, identities: [{subject: CN=a, cert_file: c.pem, key_file: c.pem}]}", 1, "analyze showed no certificate"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			cmd := command(t, fmt.Sprintf("upstream: {bootstrap: %q, %s}\n", cluster.ListenAddrs()[0], tc.upstream)+
				"listen: {tls: {enabled: true, cert_file: absent, key_file: absent, client_ca_file: absent}}",
				"analyze", "--config", "k.yaml", "--all-topics")
			for name, content := range map[string]string{"c.pem": certificate, "right": "hunter2\n", "wrong": "hunter3\n"} {
				writeFile(t, filepath.Join(cmd.Dir, name), content)
			}
			out, err := cmd.CombinedOutput()
			if status := exitStatus(t, err); status != tc.status || strings.Contains(string(out), "hunter") {
				t.Errorf("exit status %d, want %d and no password, with:\n%s", status, tc.status, out)
			}
			expectOutput(t, "the output", string(out), tc.want)
		})
	}
}
