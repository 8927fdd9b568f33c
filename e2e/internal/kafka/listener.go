package kafka

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"
)

// Listener is a further way into the brokers of a cluster.
type Listener string

const (
	// TLS asks for no certificate and no login.
	TLS Listener = "tls"
	// MutualTLS needs a certificate from the cluster's CA, whose CN is the user.
	MutualTLS Listener = "mutual"
	// MisnamedTLS is TLS with a certificate for Misname, not for its address.
	MisnamedTLS Listener = "misnamed"
	// SASLOverTLS takes every mechanism.
	SASLOverTLS Listener = "sasl_tls"
	// BriefSASL has no TLS, and ends a session after SessionLifetime.
	BriefSASL Listener = "brief"

	// plainSASL has no TLS. Every Secure cluster has it, at Broker.SASLAddr.
	plainSASL Listener = "sasl_plaintext"
)

// Misname is the only name in the certificate of MisnamedTLS.
const Misname = "elsewhere.test"

// SessionLifetime is how long a login to BriefSASL lasts. Java may renew as
// late as 95% of the way, and the rest must do for a busy machine.
const SessionLifetime = 5 * time.Second

var protocols = map[Listener]string{
	TLS: "SSL", MutualTLS: "SSL", MisnamedTLS: "SSL",
	SASLOverTLS: "SASL_SSL", BriefSASL: "SASL_PLAINTEXT", plainSASL: "SASL_PLAINTEXT",
}

// At returns the address of one of the listeners in the cluster's Options.
func (b *Broker) At(l Listener) netip.AddrPort { return b.listeners[l] }

// addListener adds one of b's listeners to its settings.
func (c *Cluster) addListener(t testing.TB, settings map[string]string, b *Broker, l Listener) {
	t.Helper()
	name, protocol := strings.ToUpper(string(l)), protocols[l]
	advertised, ok := c.options.AdvertisedTLS[b.ID]
	if !ok || l != TLS {
		advertised = b.At(l)
	}
	settings["listeners"] += fmt.Sprintf(",%s://%v", name, b.At(l))
	settings["advertised.listeners"] += fmt.Sprintf(",%s://%v", name, advertised)
	settings["listener.security.protocol.map"] += "," + name + ":" + protocol
	set := func(key, value string) { settings["listener.name."+string(l)+"."+key] = value }

	if strings.HasSuffix(protocol, "SSL") {
		host := b.Addr.Addr().String()
		if l == MisnamedTLS {
			host = Misname
		}
		set("ssl.keystore.type", "PEM")
		set("ssl.keystore.location", c.CA.Issue(t, "broker", host).BothFile)
		set("ssl.truststore.type", "PEM")
		set("ssl.truststore.location", c.CA.File)
	}
	if l == MutualTLS {
		set("ssl.client.auth", "required")
	}
	if strings.HasPrefix(protocol, "SASL") {
		for mechanism, module := range loginModules {
			prefix := strings.ToLower(string(mechanism)) + "."
			set(prefix+"sasl.jaas.config", "org.apache.kafka.common.security."+module+";")
			if l == BriefSASL {
				set(prefix+"connections.max.reauth.ms", fmt.Sprint(SessionLifetime.Milliseconds()))
			}
		}
	}
}
