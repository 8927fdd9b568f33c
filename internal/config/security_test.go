package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"kproxy/proxy"
)

const (
	withLogin = `upstream:
  bootstrap: [a:1, b:2]
  brokers: {1: a:1, "2": b:2}
  tls: {enabled: true, ca_file: ca.pem, cert_file: ../up.pem, key_file: /up.key, server_name: kafka}
  sasl: {mechanism: scram-sha-512, username: app, password_file: password}
  shared_identity: true
listen:
  tls: {enabled: true, cert_file: own.pem, key_file: own.key, client_ca_file: clients.pem}
routing: {mode: sni, host_template: "b{id}.example.com", advertised_port: 443}
`
	withIdentities = `upstream:
  bootstrap: a:1
  tls:
    enabled: true
    identities: [{subject: "User:cn=billing, O=Acme", cert_file: b.pem, key_file: b.key}]
listen:
  tls: {enabled: true, cert_file: own.pem, key_file: own.key, client_ca_file: clients.pem}
`
)

func TestSecurityKeysReachTheirFields(t *testing.T) {
	c, err := Parse("conf/k.yaml", []byte(withLogin))
	if err != nil {
		t.Fatal(err)
	}
	expectEqual(t, c.Warnings, nil)
	expectEqual(t, c.Proxy.Brokers, map[int32]string{1: "a:1", 2: "b:2"})
	expectEqual(t, c.Proxy.Routing, proxy.Routing{Mode: proxy.SNI, HostTemplate: "b{id}.example.com", AdvertisedPort: 443})
	expectEqual(t, c.Proxy.Security, proxy.Security{
		Listen:   &proxy.ListenTLS{CertFile: "conf/own.pem", KeyFile: "conf/own.key", ClientCAFile: "conf/clients.pem"},
		Upstream: &proxy.UpstreamTLS{CAFile: "conf/ca.pem", CertFile: "conf/../up.pem", KeyFile: "/up.key", ServerName: "kafka"},
		SASL:     &proxy.SASL{Mechanism: "SCRAM-SHA-512", Username: "app", PasswordFile: "conf/password"},
	})
	c = mustParse(t, withIdentities)
	expectEqual(t, c.OwnSecurity(), proxy.Security{Upstream: &proxy.UpstreamTLS{}})
	expectEqual(t, c.Proxy.Security.Upstream.Identities, []proxy.Identity{{Subject: "CN=billing,O=Acme", CertFile: "b.pem", KeyFile: "b.key"}})
}

func TestEmptyDefaultsAreUnset(t *testing.T) {
	expectEqual(t, mustParse(t, `upstream:
  bootstrap: kafka:9092
  brokers: {}
  tls: {enabled: false, ca_file: "", cert_file: "", key_file: "", server_name: "", identities: []}
  sasl: {mechanism: "", username: "", password_file: ""}
  shared_identity: false
listen:
  tls: {cert_file: '', key_file: "", client_ca_file: ""}
routing: {host_template: ""}
`), mustParse(t, minimal))
}

func TestNoErrorShowsASecret(t *testing.T) {
	body := "MIGHAgEAhunter2" + strings.Repeat("A", 49)
	pem := "-----BEGIN PRIVATE KEY-----\n" + body + "\n-----END PRIVATE KEY-----"
	t.Setenv("PEM", pem)
	t.Setenv("PASSWORD", "hunter2")
	files := []string{pem, "sasl.jaas.config=password=hunter2", "upstream: {bootstrap: 'SASL_SSL://app:hunter2@kafka:9093'}"}
	for _, rest := range []string{
		"sasl: hunter2", "sasl: [hunter2]", "sasl: {hunter2}", "sasl:hunter2", "password: hunter2",
		"sasl: {password: hunter2}", "sasl: {password:hunter2}", "sasl: {password=hunter2}", "sasl:\n    password:hunter2",
		`sasl: {password: "hunter2}`, "sasl: {password: *hunter2}", "sasl:\n    password: @hunter2",
		"sasl: {mechanism: hunter2}", "sasl: {password_file: !hunter2 x}", "sasl: {password_file: “hunter2”}", "sasl: {password_file: '${hunter2'}",
		"sasl: {mechanism: plain, username: u, password_file: hunter2}\n  shared_identity: true",
		"sasl: {mechanism: plain, username: u, password_file: ${PASSWORD}}\n  shared_identity: true",
		"tls: {key_password: hunter2}", "tls: {key_password:hunter2}",
		fmt.Sprintf("tls: %q", pem), fmt.Sprintf("tls: {enabled: true, identities: [%q]}", pem),
		"tls: {enabled: true, ca_file: ${PEM}}", "tls: {enabled: true, ca_file: " + body + "}",
		"tls: {enabled: true, ca_file: LS0tLS1CRUdJTihunter2}",
		"tls:\n    enabled: true\n    ca_file: |\n      " + strings.ReplaceAll(pem, "\n", "\n      "),
		"tls:\n    key_file: " + pem,
	} {
		files = append(files, "upstream:\n  bootstrap: kafka:9092\n  "+rest)
	}
	for _, text := range files {
		c, err := Parse("k.yaml", []byte(text))
		if err == nil {
			_, err = LoadCredentials(c.Proxy.Security)
		}
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v\nfrom:\n%s", err, text)
		}
	}
}

func TestPathsGoThroughALinkThatIsSwapped(t *testing.T) {
	link := filepath.Join(t.TempDir(), "current")
	if err := os.Symlink(t.TempDir(), link); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(link, "k.yaml")
	if err := os.WriteFile(path, []byte(withLogin), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	expectEqual(t, c.Proxy.Security.SASL.PasswordFile, filepath.Join(link, "password"))
}
