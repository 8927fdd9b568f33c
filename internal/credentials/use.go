package credentials

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// ErrNoIdentity marks a client whose verified certificate is not among the identities.
var ErrNoIdentity = errors.New("upstream.tls.identities has no entry for this client")

// Server returns the configuration for one client's handshake, or nil if the
// listener is plain. It refuses a client that has no identity.
func (s *Store) Server() *tls.Config {
	now := s.snapshot()
	if now.listenPair == nil {
		return nil
	}
	config := &tls.Config{
		MinVersion:   tls.VersionTLS12,
		Certificates: []tls.Certificate{now.listenPair.Certificate},
		// A resumed session would outlive a change of authority, and Kafka's
		// connections are too few and long for resuming to save much.
		SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			_, err := s.Subject(state)
			return err
		},
	}
	if now.clientCAs != nil {
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, now.clientCAs.pool
	}
	return config
}

// Subject returns the identity that a client has proved, or "" if there are no
// identities to tell apart.
func (s *Store) Subject(client tls.ConnectionState) (string, error) {
	if !HasIdentities(s.options) {
		return "", nil
	}
	if len(client.VerifiedChains) == 0 {
		return "", fmt.Errorf("%w: it has no verified certificate", ErrNoIdentity)
	}
	subject, err := subjectOf(client.VerifiedChains[0][0])
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoIdentity, err)
	}
	if subject == "" { // which stands for kproxy itself
		return "", fmt.Errorf("%w: its subject is empty", ErrNoIdentity)
	}
	_, err = s.upstreamPair(subject)
	return subject, err
}

// Client returns the configuration for one connection to a broker on host, or
// nil if brokers are plain. subject is from Subject, or "" for kproxy itself,
// which never gets a client's certificate. An empty host is left for the caller.
func (s *Store) Client(host, subject string) (*tls.Config, error) {
	if s.options.Upstream == nil {
		return nil, nil
	}
	pair, err := s.upstreamPair(subject)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: cmp.Or(s.options.Upstream.ServerName, host)}
	if cas := s.snapshot().brokerCAs; cas != nil {
		config.RootCAs = cas.pool
	}
	if pair != nil {
		// Left alone, Go sends none to a broker that names other authorities, and one
		// that only requests certificates would then take the client for anonymous.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair.Certificate, nil }
	}
	return config, nil
}

func (s *Store) upstreamPair(subject string) (*keyPair, error) {
	now := s.snapshot()
	if subject == "" {
		return now.sharedPair, nil
	}
	if pair := now.identities[subject]; pair != nil {
		return pair, nil
	}
	return nil, fmt.Errorf("%w: its subject is %q", ErrNoIdentity, subject)
}

// Mechanism returns kproxy's login with the current password, or nil if it has none.
func (s *Store) Mechanism() sasl.Mechanism {
	login := s.options.SASL
	if login == nil {
		return nil
	}
	switch password := s.snapshot().password; login.Mechanism {
	case ScramSHA256:
		return scram.Auth{User: login.Username, Pass: password}.AsSha256Mechanism()
	case ScramSHA512:
		return scram.Auth{User: login.Username, Pass: password}.AsSha512Mechanism()
	default:
		return plain.Auth{User: login.Username, Pass: password}.AsMechanism()
	}
}
