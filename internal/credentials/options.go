// Package credentials loads certificates and passwords, and keeps them current
// as their files change. It hands out TLS configurations and SASL mechanisms,
// and never a secret as text.
package credentials

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"kproxy/internal/address"
)

// Options name the files. A nil section is switched off.
type Options struct {
	Listen   *ListenTLS
	Upstream *UpstreamTLS
	// SASL makes every client one principal. Without it their own logins pass through.
	SASL *SASL
}

// ListenTLS is TLS towards clients. All files are PEM.
type ListenTLS struct {
	CertFile, KeyFile string
	// ClientCAFile, if set, makes every client show a certificate that it has signed.
	ClientCAFile string
}

// UpstreamTLS is TLS towards brokers. All files are PEM.
type UpstreamTLS struct {
	// CAFile defaults to the system's authorities.
	CAFile string
	// CertFile and KeyFile make every client one principal.
	CertFile, KeyFile string
	// ServerName, if set, is verified in place of the host that is dialled.
	ServerName string
	// Identities, if any, are the only clients that are let in. They need
	// ListenTLS.ClientCAFile, and do not go with CertFile or SASL.
	Identities []Identity
}

// Identity gives one client certificate an upstream one of its own.
type Identity struct {
	// Subject is the client's, as in a Kafka ACL: "CN=billing,O=Acme".
	Subject           string
	CertFile, KeyFile string
}

// SASL is a login.
type SASL struct {
	// Mechanism is one of Plain, ScramSHA256 and ScramSHA512.
	Mechanism string
	Username  string
	// PasswordFile holds the password alone. A final line end is not part of it.
	PasswordFile string
}

// The mechanisms with which kproxy can log in.
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
)

// Options has no exported methods, since proxy.Security would promise them.

// HasIdentities reports whether each client has its own certificate upstream,
// which leaves kproxy with none.
func HasIdentities(o Options) bool { return o.Upstream != nil && len(o.Upstream.Identities) > 0 }

// SameAccess reports whether the two let in the same kind of client, as the same
// kind of principal. Only then can one replace the other under open connections.
func SameAccess(a, b Options) bool { return a.access() == b.access() }

type access struct {
	listenTLS, clientCerts, upstreamTLS, sharedCert, identities bool
	mechanism, username                                         string
}

func (o Options) access() access {
	a := access{listenTLS: o.Listen != nil, upstreamTLS: o.Upstream != nil, identities: HasIdentities(o)}
	a.clientCerts = a.listenTLS && o.Listen.ClientCAFile != ""
	a.sharedCert = a.upstreamTLS && o.Upstream.CertFile != ""
	if o.SASL != nil {
		a.mechanism, a.username = o.SASL.Mechanism, o.SASL.Username
	}
	return a
}

// clone returns options that share no memory with o.
func (o Options) clone() Options {
	if o.Listen != nil {
		o.Listen = new(*o.Listen)
	}
	if o.Upstream != nil {
		o.Upstream = new(*o.Upstream)
		o.Upstream.Identities = slices.Clone(o.Upstream.Identities)
	}
	if o.SASL != nil {
		o.SASL = new(*o.SASL)
	}
	return o
}

func (u *UpstreamTLS) check() error {
	switch {
	case u == nil:
	case u.KeyFile != "" && u.CertFile == "":
		return errors.New("an upstream key needs its certificate")
	case u.ServerName != "":
		// Go's TLS also takes a certificate's own wildcard, and an address in brackets.
		_, err := address.ParseServerName(strings.Trim(u.ServerName, "*.[]"))
		return err
	}
	return nil
}

func (o Options) check() error {
	if err := o.Upstream.check(); err != nil {
		return err
	}
	if s := o.SASL; s != nil && s.Mechanism != Plain && s.Mechanism != ScramSHA256 && s.Mechanism != ScramSHA512 {
		return fmt.Errorf("kproxy cannot log in with the SASL mechanism %q", s.Mechanism)
	}
	switch {
	case o.SASL != nil && o.SASL.Username == "":
		return errors.New("a SASL login needs a user name")
	case !HasIdentities(o):
		return nil
	case o.Listen == nil || o.Listen.ClientCAFile == "":
		return errors.New("identities need a client CA, to verify who a client is")
	case o.SASL != nil || o.Upstream.CertFile != "":
		return errors.New("identities do not go with a login or certificate that all clients share")
	}
	return nil
}
