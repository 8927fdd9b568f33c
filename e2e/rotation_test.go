//go:build e2e

package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/pki"
	"kproxy/e2e/internal/suite"
)

func contentOf(t *testing.T, paths ...string) string {
	t.Helper()
	var all strings.Builder
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all.Write(data)
	}
	return all.String()
}

// The steps build on each other, and one load runs through them all.
func TestCertificatesAreRotatedUnderLoad(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	ca, own := frontCA(t)
	clients, identity := pki.NewCA(t), cluster.CA.Issue(t, kafka.Admin)
	brokers := pki.NewCA(t) // Only its file is used.
	replaceFile(t, brokers.File, contentOf(t, cluster.CA.File))
	proxy := kproxy.Start(t, cluster.Broker(1).At(kafka.MutualTLS),
		recompressBothWays+listenTLS(own, clients.File)+upstream("shared_identity: true", upstreamTLS(brokers, keyPair(identity))))

	user := clients.Issue(t, "user")
	load := startSteadyLoad(t, client.Java, cluster.NewPartition(t), client.Config{Bootstrap: proxy.Addr, TLS: client.Trusting(ca, user)})
	config, p := ca.Client(user), cluster.NewPartition(t)
	// Unlike Java, it cannot hide a disconnect.
	held := kafka.DialTLS(t, proxy.Addr, config)
	step := func(name string, rotate func(*testing.T)) {
		t.Helper()
		if !t.Run(name, rotate) {
			t.FailNow()
		}
		wantRawRecompressed(t, held, p)
		load.awaitProgress(t)
	}
	install := func(t *testing.T, at, next *pki.Cert) {
		t.Helper()
		replaceFile(t, at.File, contentOf(t, next.File))
		replaceFile(t, at.KeyFile, contentOf(t, next.KeyFile))
	}
	serves := func(want *pki.Cert) error {
		pinned := config.Clone()
		pinned.VerifyConnection = func(s tls.ConnectionState) error {
			if !s.PeerCertificates[0].Equal(want.Certificate) {
				return errors.New("kproxy shows another certificate")
			}
			return nil
		}
		return kafka.ProbeTLS(proxy.Addr, pinned)
	}
	awaitRefusal := func(t *testing.T, config *tls.Config) {
		t.Helper()
		suite.WaitFor(t, func() error {
			if kafka.ProbeTLS(proxy.Addr, config) == nil {
				return errors.New("new connections are still served")
			}
			return nil
		})
	}
	awaitExpiry := func(t *testing.T, file string, want *pki.Cert) {
		t.Helper()
		proxy.AwaitMetric(t, "kproxy_tls_cert_expiry_timestamp_seconds file="+file, int(want.NotAfter.Unix()))
	}
	const healthy = "kproxy_config_reload_success"
	later := time.Now().AddDate(0, 2, 0)
	renewed := ca.IssueUntil(t, later, "kproxy", "127.0.0.1")

	step("none", func(t *testing.T) {
		wantEqual(t, "error", serves(own), nil)
		awaitExpiry(t, own.File, own)
		awaitExpiry(t, identity.File, identity)
		proxy.AwaitMetric(t, healthy, 1)
	})
	step("the listener's, with no signal", func(t *testing.T) {
		install(t, own, renewed)
		suite.WaitFor(t, func() error { return serves(renewed) })
		awaitExpiry(t, own.File, renewed)
	})
	for name, file := range map[string]string{"certificate": own.File, "key": identity.KeyFile, "client CA": clients.File, "broker CA": brokers.File} {
		step("a broken "+name+" keeps the last good one", func(t *testing.T) {
			proxy.AwaitMetric(t, healthy, 1)
			good := contentOf(t, file)
			replaceFile(t, file, good[:len(good)/2])
			proxy.Signal(syscall.SIGHUP)
			proxy.AwaitMetric(t, healthy, 0)
			proxy.AwaitLog(t, file)
			wantEqual(t, "error", serves(renewed), nil)
			awaitExpiry(t, own.File, renewed)

			replaceFile(t, file, good)
			proxy.Signal(syscall.SIGHUP)
			proxy.AwaitMetric(t, healthy, 1)
		})
	}

	step("the brokers' CA", func(t *testing.T) {
		next := pki.NewCA(t)
		replaceFile(t, brokers.File, contentOf(t, next.File))
		awaitRefusal(t, config)
		proxy.AwaitLog(t, "unknown authority")
		replaceFile(t, brokers.File, contentOf(t, next.File, cluster.CA.File))
		proxy.Signal(syscall.SIGHUP)
		suite.WaitFor(t, func() error { return serves(renewed) })
	})
	step("the clients' CA", func(t *testing.T) {
		next, old := pki.NewCA(t), config
		replaceFile(t, clients.File, contentOf(t, next.File))
		config = ca.Client(next.Issue(t, "user"))
		suite.WaitFor(t, func() error { return serves(renewed) })
		awaitRefusal(t, old)
	})
	step("the one that brokers see", func(t *testing.T) {
		guest := cluster.CA.IssueUntil(t, later, kafka.Guest)
		install(t, identity, guest)
		awaitExpiry(t, identity.File, guest)
		suite.WaitFor(t, func() error {
			conn := kafka.DialTLS(t, proxy.Addr, config)
			defer conn.Close()
			if code := conn.Produce(9, p, batch.New(batch.V2, batch.None, batch.Sample(1)).Encode()).ErrorCode; code != kerr.TopicAuthorizationFailed.Code {
				return fmt.Errorf("a new connection's write gets %d, unlike a guest's", code)
			}
			return nil
		})
	})
	// No new connection of Java's could have got this far: both its CA and its rights are gone.
	load.finish(t)
}
