// Package pki makes certificates while the tests run, so that no key is kept
// and none expires.
package pki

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
	"slices"
	"testing"
	"time"
)

// Cert is a certificate and its key, in memory and as PEM files.
type Cert struct {
	*x509.Certificate
	File, KeyFile string
	// BothFile holds the key and the certificate, as Java wants them.
	BothFile string

	key *ecdsa.PrivateKey
}

// CA is a certificate that signs others.
type CA struct{ *Cert }

// NewCA returns an authority that nobody trusts yet.
func NewCA(t testing.TB) CA {
	t.Helper()
	return CA{create(t, nil, &x509.Certificate{
		Subject:  pkix.Name{CommonName: "authority " + rand.Text()},
		NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true,
	})}
}

// Issue returns a certificate with the subject CN=name, for a client or for a
// server on the hosts, which are names or addresses.
func (ca CA) Issue(t testing.TB, name string, hosts ...string) *Cert {
	t.Helper()
	return ca.IssueUntil(t, time.Now().AddDate(0, 0, 30), name, hosts...)
}

// IssueUntil is Issue with a time of expiry.
func (ca CA) IssueUntil(t testing.TB, expiry time.Time, name string, hosts ...string) *Cert {
	t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		NotAfter:    expiry,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return create(t, ca.Cert, template)
}

// Client returns the settings of a client that trusts ca. It shows own, unless
// that is nil, even to a server that asks for another authority's.
func (ca CA) Client(own *Cert) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(ca.Certificate)
	if own != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &tls.Certificate{Certificate: [][]byte{own.Raw}, PrivateKey: own.key}, nil
		}
	}
	return config
}

// create signs template with issuer's key or, if there is no issuer, its own.
func create(t testing.TB, issuer *Cert, template *x509.Certificate) *Cert {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	if issuer == nil {
		issuer = &Cert{Certificate: template, key: key}
	}
	template.NotBefore = time.Now().AddDate(0, 0, -1)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Certificate, key.Public(), issuer.key)
	check(err)
	parsed, err := x509.ParseCertificate(der)
	check(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)

	dir := t.TempDir()
	write := func(name string, data []byte) string {
		path := filepath.Join(dir, name)
		check(os.WriteFile(path, data, 0o600))
		return path
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	return &Cert{
		Certificate: parsed, key: key,
		File: write("cert.pem", certPEM), KeyFile: write("key.pem", keyPEM), BothFile: write("both.pem", slices.Concat(keyPEM, certPEM)),
	}
}
