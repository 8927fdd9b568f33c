package client

import (
	"context"
	"crypto/tls"
	"net"
	"strings"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/pki"
)

// Domain and the names under it stand for 127.0.0.1, with no DNS. Java knows
// those in drivers/java/hosts.
const Domain = "kafka.test"

// Login is a SASL login.
type Login struct {
	Mechanism kafka.Mechanism `json:"mechanism"`
	User      string          `json:"user"`
	Password  string          `json:"password"`
}

// AdminLogin is a login that succeeds and may do everything.
func AdminLogin(mechanism kafka.Mechanism) *Login {
	return &Login{mechanism, kafka.Admin, kafka.Password}
}

// TLS holds the paths of a client's PEM files.
type TLS struct {
	CA   string `json:"ca"`
	Cert string `json:"cert,omitempty"`
	Key  string `json:"key,omitempty"`
	Both string `json:"both,omitempty"`

	config *tls.Config
}

// Trusting returns the settings of a client that trusts ca and has the certificate own, or none.
func Trusting(ca pki.CA, own *pki.Cert) *TLS {
	s := &TLS{CA: ca.File, config: ca.Client(own)}
	if own != nil {
		s.Cert, s.Key, s.Both = own.File, own.KeyFile, own.BothFile
	}
	return s
}

// Config returns the settings for a raw connection, or nil for plain text.
func (s *TLS) Config() *tls.Config {
	if s == nil {
		return nil
	}
	return s.config
}

// Dial is a dialer for franz-go.
func (s *TLS) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	dialer := tls.Dialer{Config: s.config.Clone()}
	dialer.Config.ServerName = host
	if strings.HasSuffix(host, Domain) {
		host = loopback.Localhost.String()
	}
	return dialer.DialContext(ctx, network, net.JoinHostPort(host, port))
}
