// Package kafka runs real Kafka brokers on loopback, and talks to them, or to
// kproxy, one hand-made request at a time.
package kafka

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/loopback"
	"kproxy/e2e/internal/pki"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// Version is a Kafka release that has KRaft.
type Version string

const (
	// Latest is the release that tests use unless they are about another.
	Latest Version = "4.4.0"
	// First4 is the release that dropped the old versions.
	First4 Version = "4.0.0"
	// Last3 is the last release that has them.
	Last3 Version = "3.9.1"
)

// Java returns a command that runs java with this release's broker and clients on its class path.
func (v Version) Java(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return tools.Java(t, []string{"org.apache.kafka:kafka_2.13:" + string(v), "org.slf4j:slf4j-simple:1.7.36"}, args...)
}

// Options describe a cluster.
type Options struct {
	Version Version
	Brokers int
	// OwnHosts puts broker n on 127.0.0.(n+1) instead of 127.0.0.1.
	OwnHosts bool
	// Advertised, by node id, replaces the address that a broker gives to
	// clients and to other brokers.
	Advertised map[int32]netip.AddrPort
	// AdvertisedTLS does the same for the listener TLS.
	AdvertisedTLS map[int32]netip.AddrPort
	// Secure adds a SASL listener, an authorizer and delegation tokens. Clients
	// that do not log in, and Admin, may still do everything.
	Secure bool
	// Listeners are added to the plain one. Those with SASL need Secure.
	Listeners []Listener
	// FullSpeed runs the JVMs as Kafka's own scripts do, for benchmarks.
	FullSpeed bool
	// Settings are broker properties that override the rig's.
	Settings map[string]string
}

// Cluster is a KRaft cluster. Node ids count from 1, and node 1 is also the controller.
type Cluster struct {
	Brokers []*Broker
	// CA signs the certificates of its listeners, and those that they accept.
	CA pki.CA

	options    Options
	id         string
	controller netip.AddrPort
}

// Broker is one node of a Cluster.
type Broker struct {
	ID int32
	// Addr is where it really listens.
	Addr netip.AddrPort
	// SASLAddr is its other listener, in a Secure cluster.
	SASLAddr netip.AddrPort

	listeners map[Listener]netip.AddrPort
	logDir    string
	config    string
	fullSpeed bool
	java      *exec.Cmd
	process   *proc.Process
}

// Start starts a cluster that lasts as long as the test, and waits until it serves.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := &Cluster{
		CA:         pki.NewCA(t),
		options:    options,
		id:         rand.Text()[:21] + "A", // 16 bytes in base64
		controller: netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t)),
	}
	for i := range options.Brokers {
		c.launchBroker(t, int32(i+1))
	}
	c.awaitBrokers(t)
	return c
}

// AddBroker adds a broker to a cluster that is not shared, and waits until all know it.
func (c *Cluster) AddBroker(t testing.TB) *Broker {
	t.Helper()
	return c.AddBrokerAs(t, int32(len(c.Brokers)+1))
}

// AddBrokerAs is AddBroker with a node id of the test's choice.
func (c *Cluster) AddBrokerAs(t testing.TB, id int32) *Broker {
	t.Helper()
	b := c.launchBroker(t, id)
	c.awaitBrokers(t)
	return b
}

// Restart shuts down a broker of a cluster that is not shared, in good order,
// and starts another release on its data.
func (c *Cluster) Restart(t testing.TB, id int32, version Version) {
	t.Helper()
	b := c.Broker(id)
	b.shutDown(t)
	b.run(t, version)
	c.awaitBrokers(t)
}

// Move is Restart with the same release, on another port.
func (c *Cluster) Move(t testing.TB, id int32) {
	t.Helper()
	b := c.Broker(id)
	b.shutDown(t)
	b.Addr = netip.AddrPortFrom(b.Addr.Addr(), loopback.Reserve(t))
	writeProperties(t, b.config, c.settings(t, b))
	b.run(t, c.options.Version)
	c.awaitBrokers(t)
}

// Process returns the broker's JVM.
func (b *Broker) Process() *proc.Process { return b.process }

func (b *Broker) shutDown(t testing.TB) {
	t.Helper()
	if err := b.java.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	suite.WaitFor(t, func() error {
		if b.process.Exited() == nil {
			return fmt.Errorf("broker %d is still running", b.ID)
		}
		return nil
	})
}

// Addr returns the address of node 1, to bootstrap from.
func (c *Cluster) Addr() netip.AddrPort { return c.Broker(1).Addr }

// Broker returns the broker with a node id.
func (c *Cluster) Broker(id int32) *Broker {
	return c.Brokers[slices.IndexFunc(c.Brokers, func(b *Broker) bool { return b.ID == id })]
}

func (c *Cluster) launchBroker(t testing.TB, id int32) *Broker {
	t.Helper()
	n := len(c.Brokers) + 1
	host := loopback.Localhost
	if c.options.OwnHosts {
		host = loopback.Host(t, byte(n+1))
	}
	b := &Broker{
		ID: id, Addr: netip.AddrPortFrom(host, c.controller.Port()+uint16(n)),
		listeners: map[Listener]netip.AddrPort{}, logDir: t.TempDir(), config: filepath.Join(t.TempDir(), "server.properties"),
		fullSpeed: c.options.FullSpeed,
	}
	listeners := c.options.Listeners
	if c.options.Secure {
		listeners = append([]Listener{plainSASL}, listeners...)
	}
	if len(listeners) > 0 {
		first := loopback.Reserve(t)
		for i, l := range listeners {
			b.listeners[l] = netip.AddrPortFrom(host, first+uint16(i))
		}
		b.SASLAddr = b.At(plainSASL)
	}

	writeProperties(t, b.config, c.settings(t, b))
	if id == 1 {
		format := c.options.Version.Java(t, "kafka.tools.StorageTool", "format", "--cluster-id", c.id, "--config", b.config)
		if c.options.Secure {
			format.Args = append(format.Args, scramArguments...)
		}
		if _, err := proc.Output(format); err != nil {
			t.Fatal(err)
		}
	} else {
		// This is all that formatting gives a plain broker, and it saves a JVM.
		meta := map[string]string{"version": "1", "cluster.id": c.id, "node.id": fmt.Sprint(id)}
		writeProperties(t, filepath.Join(b.logDir, "meta.properties"), meta)
	}
	b.run(t, c.options.Version)
	c.Brokers = append(c.Brokers, b)
	return b
}

func (b *Broker) run(t testing.TB, version Version) {
	t.Helper()
	b.java = version.Java(t, "kafka.Kafka", b.config)
	if b.fullSpeed {
		tools.AtFullSpeed(b.java)
	}
	b.process = proc.Start(t, fmt.Sprintf("Kafka %s broker %d at %v", version, b.ID, b.Addr), b.java)
}

func (c *Cluster) settings(t testing.TB, b *Broker) map[string]string {
	t.Helper()
	advertised, ok := c.options.Advertised[b.ID]
	if !ok {
		advertised = b.Addr
	}
	settings := map[string]string{
		"node.id":                        fmt.Sprint(b.ID),
		"log.dirs":                       b.logDir,
		"process.roles":                  "broker",
		"listeners":                      "PLAINTEXT://" + b.Addr.String(),
		"advertised.listeners":           "PLAINTEXT://" + advertised.String(),
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"controller.listener.names":      "CONTROLLER",
		"controller.quorum.voters":       "1@" + c.controller.String(),
	}
	if b.ID == 1 {
		settings["process.roles"] += ",controller"
		settings["listeners"] += ",CONTROLLER://" + c.controller.String()
	}
	for l := range b.listeners {
		c.addListener(t, settings, b, l)
	}
	if c.options.Secure {
		maps.Copy(settings, secureSettings)
	}
	maps.Copy(settings, testSettings)
	maps.Copy(settings, c.options.Settings)
	return settings
}

func (c *Cluster) awaitBrokers(t testing.TB) {
	t.Helper()
	for _, b := range c.Brokers {
		b.awaitListening(t, b.Addr)
		for _, addr := range b.listeners {
			b.awaitListening(t, addr)
		}
		b.process.WaitFor(t, func() error {
			if known := len(ask[*kmsg.MetadataResponse](t, b, MetadataRequest(9)).Brokers); known != len(c.Brokers) {
				return fmt.Errorf("broker %d knows %d brokers of %d", b.ID, known, len(c.Brokers))
			}
			return nil
		})
	}
}

func (b *Broker) awaitListening(t testing.TB, addr netip.AddrPort) {
	t.Helper()
	b.process.WaitUpTo(t, suite.StartPatience, func() error {
		probe, err := net.Dial("tcp", addr.String())
		if err == nil {
			probe.Close()
		}
		return err
	})
}

// ask sends a broker one request on a connection of its own.
func ask[R kmsg.Response](t testing.TB, b *Broker, req kmsg.Request) R {
	t.Helper()
	conn := Dial(t, b.Addr)
	defer conn.Close()
	return Do[R](conn, req)
}

func writeProperties(t testing.TB, path string, properties map[string]string) {
	t.Helper()
	var text strings.Builder
	for key, value := range properties {
		fmt.Fprintf(&text, "%s=%s\n", key, value)
	}
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		t.Fatal(err)
	}
}
