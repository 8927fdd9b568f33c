package config

import (
	"fmt"
	"slices"

	"gopkg.in/yaml.v3"

	"kproxy/internal/address"
	"kproxy/internal/credentials"
	"kproxy/proxy"
)

// security is proxy.Security as it is written.
type security struct {
	listenEnabled, upstreamEnabled bool
	listen                         proxy.ListenTLS
	upstream                       proxy.UpstreamTLS
	sasl                           proxy.SASL
	shared                         bool
}

var mechanisms = enum[string]{
	{"plain", credentials.Plain, nil},
	{"scram-sha-256", credentials.ScramSHA256, []string{"scram_sha_256"}},
	{"scram-sha-512", credentials.ScramSHA512, []string{"scram_sha_512"}},
}

func parseMechanism(text string) (string, error) {
	mechanism, err := mechanisms.parse(text)
	if err != nil {
		return "", fmt.Errorf("kproxy logs in only with %s, %s or %s; without upstream.sasl, a client's own login of any kind passes through",
			credentials.Plain, credentials.ScramSHA256, credentials.ScramSHA512)
	}
	return mechanism, nil
}

func (s security) options() proxy.Security {
	var o proxy.Security
	if s.listenEnabled {
		o.Listen = &s.listen
	}
	if s.upstreamEnabled {
		o.Upstream = &s.upstream
	}
	if s.sasl.Mechanism != "" {
		o.SASL = &s.sasl
	}
	return o
}

// OwnSecurity is what kproxy needs to reach brokers as itself: nothing of the
// listener's, and no certificate that is a client's.
func (c *Config) OwnSecurity() proxy.Security {
	s := c.security
	s.listenEnabled, s.upstream.Identities = false, nil
	return s.options()
}

func identityList(dst *[]proxy.Identity) field {
	return bind(dst, func(d *decoder, path string, n *yaml.Node) {
		if isNull(n) || n.Kind == yaml.SequenceNode && len(n.Content) == 0 {
			d.unset(path)
			return
		}
		lines := map[string]int{}
		for _, item := range items(n) {
			identity := decodeIdentity(d.report, item)
			if line, repeated := lines[identity.Subject]; repeated && identity.Subject != "" {
				d.failAt(item.Line, path, fmt.Sprintf("%q already has an entry on line %d; keep one of the two", identity.Subject, line))
			} else {
				lines[identity.Subject] = item.Line
			}
			*dst = append(*dst, identity)
		}
	})
}

func decodeIdentity(r *report, n *yaml.Node) proxy.Identity {
	var identity proxy.Identity
	d := newDecoder(r, identityKeys(&identity))
	before := len(r.errors)
	// After another error, what is missing is probably there and misspelt.
	if d.section(identityPath, n); len(r.errors) == before {
		for _, k := range d.keys {
			if !d.given(k.path) {
				d.failAt(n.Line, k.path, "every identity needs one")
			}
		}
	}
	return identity
}

const (
	upstreamTLS, listenTLS, upstreamSASL = "upstream.tls", "listen.tls", "upstream.sasl"

	identitiesKey = "upstream.tls.identities"
	sharedCertKey = "upstream.tls.cert_file"
	mechanismKey  = "upstream.sasl.mechanism"
	passwordKey   = "upstream.sasl.password_file"
	sharedKey     = "upstream.shared_identity"
	clientCAKey   = "listen.tls.client_ca_file"
)

func (c *Config) checkSecurity(d *decoder) {
	s := &c.security
	checkSwitch(d, upstreamTLS, s.upstreamEnabled)
	checkSwitch(d, listenTLS, s.listenEnabled)
	if s.upstreamEnabled {
		d.together(sharedCertKey, "upstream.tls.key_file")
	}
	if s.listenEnabled {
		d.together("listen.tls.enabled", "listen.tls.cert_file", "listen.tls.key_file")
	}
	d.together(mechanismKey, "upstream.sasl.username", passwordKey)

	if credentials.HasIdentities(c.Proxy.Security) {
		c.checkIdentities(d)
	} else {
		c.checkSharing(d)
	}
	if s.sasl.Mechanism == credentials.Plain && !s.upstreamEnabled {
		if i := slices.IndexFunc(c.dialled(), address.IsRemote); i >= 0 {
			d.warn(mechanismKey, fmt.Sprintf("PLAIN sends the password to %s in the clear; enable upstream.tls, or use SCRAM", c.dialled()[i]))
		}
	}
}

// checkSwitch keeps anyone from believing that they have TLS when they do not.
func checkSwitch(d *decoder, section string, enabled bool) {
	enabledKey := join(section, "enabled")
	if enabled || !d.sound(enabledKey) {
		return
	}
	for _, name := range children(section) {
		switch path := join(section, name); {
		case path == enabledKey || !d.given(path) || !d.sound(path):
			continue
		case d.given(enabledKey):
			d.warn(path, "has no effect, and traffic is not encrypted, while "+enabledKey+" is false")
		default:
			d.fail(path, "TLS is off until you add \"enabled: true\" beside this")
			d.failed[enabledKey] = true
		}
		return
	}
}

// sharedKeys returns the keys that make every client one principal.
func (c *Config) sharedKeys() []string {
	var paths []string
	if u := c.Proxy.Security.Upstream; u != nil && u.CertFile != "" {
		paths = append(paths, sharedCertKey)
	}
	if c.Proxy.Security.SASL != nil {
		paths = append(paths, mechanismKey)
	}
	return paths
}

func (c *Config) verifiesClients() bool {
	l := c.Proxy.Security.Listen
	return l != nil && l.ClientCAFile != ""
}

func (c *Config) checkIdentities(d *decoder) {
	if !c.verifiesClients() && d.sound(clientCAKey, "listen.tls.enabled") {
		d.fail(identitiesKey, "needs listen.tls enabled with a client_ca_file, to verify who a client is")
	}
	for _, path := range c.sharedKeys() {
		d.fail(path, "makes every client one principal, and "+identitiesKey+" gives each its own; keep one of the two")
	}
}

func (c *Config) checkSharing(d *decoder) {
	shared := c.sharedKeys()
	switch {
	case len(shared) == 0 || !d.sound(sharedKey):
	case !c.security.shared:
		d.fail(shared[0], "brokers would take every client for this one principal, with all its rights; if you mean that, set "+sharedKey+" to true")
	case address.IsRemote(c.Proxy.Listen) && !c.verifiesClients():
		d.warn(sharedKey, fmt.Sprintf("anyone who reaches %s acts as this principal; listen on loopback, or set %s", c.Proxy.Listen, clientCAKey))
	}
}
