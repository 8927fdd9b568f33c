// Package certtest makes certificates and their files, for tests.
package certtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Cert is a certificate and its key, in memory and in PEM files of its own.
type Cert struct {
	tls.Certificate
	CertFile, KeyFile string

	tb testing.TB
}

// NewCA returns a fresh authority.
func NewCA(tb testing.TB) *Cert {
	tb.Helper()
	template := &x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	return create(tb, template, nil)
}

// Issue signs a certificate for clients, and for servers on hosts.
func (c *Cert) Issue(commonName string, hosts ...string) *Cert {
	c.tb.Helper()
	template := &x509.Certificate{Subject: pkix.Name{CommonName: commonName}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return c.Sign(template)
}

// Sign is Issue for any template. It is valid for a day unless that says otherwise.
func (c *Cert) Sign(template *x509.Certificate) *Cert {
	c.tb.Helper()
	return create(c.tb, template, c)
}

// Pool returns a pool that trusts c.
func (c *Cert) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(c.Leaf)
	return pool
}

// Replace puts c into the files of old, as a rotation does.
func (c *Cert) Replace(old *Cert) {
	c.tb.Helper()
	c.write(old.CertFile, old.KeyFile)
}

// WriteFile replaces a file in one step.
func WriteFile(tb testing.TB, path string, data []byte) {
	tb.Helper()
	must(tb, os.WriteFile(path+".new", data, 0o600))
	must(tb, os.Rename(path+".new", path))
}

func create(tb testing.TB, template *x509.Certificate, issuer *Cert) *Cert {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(tb, err)
	if template.NotBefore = time.Now().Add(-48 * time.Hour); template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(24 * time.Hour)
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if issuer != nil {
		signer = issuer.Certificate
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	must(tb, err)
	leaf, err := x509.ParseCertificate(der)
	must(tb, err)
	dir := tb.TempDir()
	c := &Cert{tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), tb}
	c.write(c.CertFile, c.KeyFile)
	return c
}

func (c *Cert) write(certFile, keyFile string) {
	c.tb.Helper()
	key, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	must(c.tb, err)
	WriteFile(c.tb, certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw}))
	WriteFile(c.tb, keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
