package proxy_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/internal/certtest"
	"kproxy/proxy"
)

// pki is the certificates of a proxy with TLS on both sides. A test changes what it needs to.
type pki struct {
	*testing.T
	ca, listener *certtest.Cert
	broker       *tls.Config
	security     proxy.Security
}

func newPKI(t *testing.T) *pki {
	t.Helper()
	ca := certtest.NewCA(t)
	listener := ca.Issue("kproxy", "127.0.0.1", "*.kafka.test")
	return &pki{
		T: t, ca: ca, listener: listener,
		broker: &tls.Config{
			Certificates: []tls.Certificate{ca.Issue("broker", "127.0.0.1").Certificate},
			ClientAuth:   tls.VerifyClientCertIfGiven, ClientCAs: ca.Pool(),
		},
		security: proxy.Security{
			Listen:   &proxy.ListenTLS{CertFile: listener.CertFile, KeyFile: listener.KeyFile},
			Upstream: &proxy.UpstreamTLS{CAFile: ca.CertFile},
		},
	}
}

func (p *pki) start(o proxy.Options) *rig {
	p.Helper()
	broker := brokertest.StartTLS(p.T, brokertest.Kafka4(), p.broker)
	o.Bootstrap, o.Security = []string{broker.Addr()}, p.security
	r := startProxy(p.T, o)
	r.broker, r.clientTLS = broker, p.client(nil)
	return r
}

func (p *pki) client(cert *certtest.Cert) *tls.Config {
	config := &tls.Config{RootCAs: p.ca.Pool(), ServerName: "127.0.0.1"}
	if cert != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert.Certificate, nil }
	}
	return config
}

// addIdentity returns a client whose upstream certificate is signed by ca.
func (p *pki) addIdentity(name string, ca *certtest.Cert) *tls.Config {
	upstream := ca.Issue(name + " upstream")
	p.security.Listen.ClientCAFile = p.ca.CertFile
	p.security.Upstream.Identities = append(p.security.Upstream.Identities,
		proxy.Identity{Subject: "CN=" + name, CertFile: upstream.CertFile, KeyFile: upstream.KeyFile})
	return p.client(p.ca.Issue(name))
}

func (r *rig) dialAs(config *tls.Config) *brokertest.Client {
	r.Helper()
	return brokertest.DialTLS(r.T, r.proxy.Addr().String(), config)
}

func expectRefused(t *testing.T, c *brokertest.Client) {
	t.Helper()
	if c.Write(c.Encode(ping())) == nil {
		c.ExpectClosed()
	}
}

func TestRecordsAreRewrittenWithTLSOnBothSides(t *testing.T) {
	t.Parallel()
	r := newPKI(t).start(producing(to(codec.Zstd)))
	produce(r.dial(), brokertest.Produce(2, textFor(2, codec.Gzip)))
	r.await(1, "batches_total", "peer=broker", "codec=zstd")
}

func TestWhatIsNotTLSIsClosedWithItsLikelyCause(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ bytes, reason, cause string }{
		"Kafka":        {string(brokertest.RequestFrame(1, nil, ping())), "tls", "this port wants TLS"},
		"HTTP":         {"GET / HTTP/1.1\r\n\r\n", "tls", "speaks plain HTTP"},
		"half a hello": {"\x16\x03\x01\x02\x00\x01", "stalled", "handshake unfinished"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var limits proxy.Limits
			if tc.reason == "stalled" {
				limits.StallTimeout = 50 * time.Millisecond
			}
			r := newPKI(t).start(proxy.Options{Limits: limits})
			brokertest.Dial(t, r.proxy.Addr().String()).SendRaw([]byte(tc.bytes))
			r.awaitClosed(1, tc.reason)
			r.awaitLog("level=WARN", tc.cause)
		})
	}
}

func TestAHealthCheckOnATLSPortIsNoFault(t *testing.T) {
	t.Parallel()
	r := newPKI(t).start(proxy.Options{})
	brokertest.Dial(t, r.proxy.Addr().String()).Close()
	r.awaitClosed(1, "client")
	equal(t, "warnings", r.log.count("level=WARN"), 0)
}

func TestTLSBefore12IsRefusedOnBothSides(t *testing.T) {
	t.Parallel()
	p := newPKI(t)
	p.broker.MinVersion, p.broker.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	r := p.start(proxy.Options{})
	old := p.client(nil)
	old.MinVersion, old.MaxVersion = tls.VersionTLS10, tls.VersionTLS11
	expectRefused(t, r.dialAs(old))
	r.awaitLog("reason=tls", "unsupported versions")
	expectRefused(t, r.dial())
	r.awaitLog("reason=broker_tls", "protocol version")
}

func TestABrokerMustProveWhoItIs(t *testing.T) {
	t.Parallel()
	for cause, issue := range map[string]func(*pki) *certtest.Cert{
		"unknown authority":   func(p *pki) *certtest.Cert { return certtest.NewCA(p.T).Issue("broker", "127.0.0.1") },
		"valid for 127.0.0.9": func(p *pki) *certtest.Cert { return p.ca.Issue("broker", "127.0.0.9") },
		"expired":             func(p *pki) *certtest.Cert { return p.ca.Sign(&x509.Certificate{NotAfter: time.Now().Add(-time.Hour)}) },
	} {
		p := newPKI(t)
		p.broker.Certificates[0] = issue(p).Certificate
		r := p.start(proxy.Options{})
		expectRefused(t, r.dial())
		r.awaitLog("level=ERROR", "reason=broker_tls", cause, "upstream.tls.ca_file")
		equal(t, "requests forwarded", len(r.broker.Requests(kmsg.Heartbeat)), 0)
	}
}

func TestServerNameIsVerifiedInPlaceOfTheHost(t *testing.T) {
	t.Parallel()
	p := newPKI(t)
	p.broker.Certificates[0] = p.ca.Issue("broker", "kafka.test").Certificate
	p.security.Upstream.ServerName = "kafka.test"
	produce(p.start(proxy.Options{}).dial(), brokertest.Produce(2, textFor(2, codec.None))) // which needs the probe too
}

func TestEachClientReachesTheBrokerAsItsOwnIdentity(t *testing.T) {
	t.Parallel()
	p := newPKI(t)
	clients := map[string]*tls.Config{"alice": p.addIdentity("alice", p.ca), "bob": p.addIdentity("bob", p.ca)}
	r := p.start(proxy.Options{})
	for name, config := range clients {
		r.dialAs(config).Do(ping())
		equal(t, "identity", r.broker.Last(t, kmsg.Heartbeat).Conn.PeerName(), name+" upstream")
	}

	for cause, cert := range map[string]*certtest.Cert{
		`CN=mallory`:       p.ca.Issue("mallory"),
		"subject is empty": p.ca.Sign(&x509.Certificate{DNSNames: []string{"alice"}}),
		`unknown authority; the client shows \"CN=alice`: certtest.NewCA(t).Issue("alice"),
		"provide a certificate":                          nil,
	} {
		expectRefused(t, r.dialAs(p.client(cert)))
		r.awaitLog("level=WARN", "reason=tls", cause)
	}
	equal(t, "requests forwarded", len(r.broker.Requests(kmsg.Heartbeat)), len(clients))
	r.awaitLog("level=WARN", "upstream.brokers")
	asked := map[*brokertest.Conn]bool{}
	for _, req := range r.broker.OwnRequests(kmsg.Metadata) {
		asked[req.Conn] = true
	}
	for _, req := range r.broker.Requests(kmsg.Heartbeat) {
		delete(asked, req.Conn)
	}
	equal(t, "connections for kproxy's own Metadata requests", len(asked), 0)
}

func TestAnIdentityThatTheBrokerRefusesCostsOthersNothing(t *testing.T) {
	t.Parallel()
	p := newPKI(t)
	good, bad := p.addIdentity("alice", p.ca), p.addIdentity("bob", certtest.NewCA(t))
	r := p.start(proxy.Options{})
	alice := r.dialAs(good)
	alice.Do(ping())
	old := brokertest.Produce(2, textFor(2, codec.None))
	bob := r.dialAs(bad)
	_ = bob.Write(bob.Encode(old)) // it may be cut off already
	bob.ExpectClosed()
	r.await(1, "connections")
	r.awaitLog("level=ERROR", "reason=broker_tls")
	equal(t, "error", produce(alice, old)[0].ErrorCode, 0)
}

func TestRotatedCertificatesServeNewConnectionsAndDropNone(t *testing.T) {
	t.Parallel()
	p := newPKI(t)
	r := p.start(proxy.Options{})
	shown := func() string {
		c := r.dial()
		defer c.Close()
		c.Do(ping())
		return c.PeerName()
	}
	old := r.dial()
	old.Do(ping())

	certtest.WriteFile(t, p.listener.CertFile, []byte("-----BEGIN CERTIFICATE-----\nMIIB"))
	r.await(0, "config_reload_success")
	r.awaitLog("level=ERROR", p.listener.CertFile, "cut short")
	equal(t, "certificate", shown(), "kproxy")

	expiry := time.Now().Add(90 * 24 * time.Hour)
	template := *p.listener.Leaf
	template.RawSubject, template.Subject.CommonName, template.NotAfter, template.PublicKey = nil, "renewed", expiry, nil
	p.ca.Sign(&template).Replace(p.listener)
	r.await(int(expiry.Unix()), "tls_cert_expiry_timestamp_seconds", "file="+p.listener.CertFile)
	r.await(1, "config_reload_success")
	equal(t, "certificate", shown(), "renewed")
	old.Do(ping())
}

func TestInModeSNIEachNameLeadsToItsNode(t *testing.T) {
	t.Parallel()
	p := newPKI(t)
	other := brokertest.StartTLS(t, brokertest.Kafka4(), p.broker)
	r := p.start(proxy.Options{
		Routing: proxy.Routing{Mode: proxy.SNI, HostTemplate: "B{id}.kafka.test", AdvertisedPort: 443},
		Brokers: map[int32]string{1001: other.Addr()},
	})
	named := func(name string) *brokertest.Client {
		config := p.client(nil)
		config.ServerName = name
		return r.dialAs(config)
	}
	listed := named("bootstrap.kafka.test").Do(brokertest.Empty(kmsg.Metadata, 12)).(*kmsg.MetadataResponse).Brokers[0]
	equal(t, "address", fmt.Sprint(listed.Host, ":", listed.Port), "B0.kafka.test:443")

	named(listed.Host).Do(ping())
	named(strings.ToLower(listed.Host)).Do(ping())
	named("b1001.kafka.test.").Do(ping())
	expectRefused(t, named("b7.kafka.test"))
	r.awaitLog("reason=no_route", "node 7", "upstream.brokers")
	equal(t, "requests to node 0", len(r.broker.Requests(kmsg.Heartbeat)), 2)
	equal(t, "requests to node 1001", len(other.Requests(kmsg.Heartbeat)), 1)
}
