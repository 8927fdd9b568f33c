package sock

import (
	"bytes"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math/big"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"testing"
	"time"

	"kproxy/internal/batchtest"
	"kproxy/internal/brokertest"
	"kproxy/internal/metrics"
)

var series = metrics.New(nil, metrics.Options{})

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func loopback(t *testing.T) (own *net.TCPConn, peer net.Conn) {
	l := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	peer, own = must(net.Dial("tcp", l.Addr().String())), must(l.AcceptTCP())
	_ = l.Close()
	hangUp := func() { _, _ = own.Close(), peer.Close() }
	hung := time.AfterFunc(brokertest.Patience, hangUp)
	t.Cleanup(func() {
		hung.Stop()
		hangUp()
	})
	return own, peer
}

func pair(t *testing.T, o Options) (*Conn, net.Conn) {
	own, peer := loopback(t)
	o.Peer, o.Metrics = metrics.Client, series
	return New(own, own, o), peer
}

func tlsPair(t *testing.T, o Options) (*Conn, net.Conn) {
	const name = "kproxy.test"
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	cert, roots := must(x509.CreateCertificate(nil, template, template, key.Public(), key)), x509.NewCertPool()
	roots.AddCert(must(x509.ParseCertificate(cert)))

	own, raw := loopback(t)
	server := tls.Server(own, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: key}}, SessionTicketsDisabled: true})
	peer, shaken := tls.Client(raw, &tls.Config{RootCAs: roots, ServerName: name}), make(chan error, 1)
	go func() { shaken <- peer.Handshake() }()
	expectErr(t, errors.Join(server.Handshake(), <-shaken), nil)
	o.Peer, o.Metrics = metrics.Client, series
	return New(server, own, o), peer
}

type connector func(Options) (*Conn, net.Conn)

func eachTransport(t *testing.T, test func(*testing.T, connector)) {
	for name, connect := range map[string]func(*testing.T, Options) (*Conn, net.Conn){"tcp": pair, "tls": tlsPair} {
		t.Run(name, func(t *testing.T) {
			test(t, func(o Options) (*Conn, net.Conn) { return connect(t, o) })
		})
	}
}

func send(t *testing.T, peer net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(peer, text)
	expectErr(t, err, nil)
}

func expectErr(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func expectPeek(t *testing.T, c *Conn, want string) {
	t.Helper()
	if got, err := c.Peek(len(want)); err != nil || string(got) != want {
		t.Fatalf("got %q and error %v, want %q", got, err, want)
	}
}

// blocked starts read, and returns once that is under way.
func blocked(t *testing.T, c *Conn, read func() error) <-chan error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- read() }()
	brokertest.Eventually(t, "it reads", func() bool { return c.Reading.Run() != 0 || len(done) > 0 })
	return done
}

func TestAnInterruptEndsOneWaitBetweenFramesAndLosesNothing(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect connector) {
		c, peer := connect(Options{})
		for _, wait := range []func() error{c.Await, c.ReadAhead} {
			done := blocked(t, c, wait)
			c.Interrupt()
			expectErr(t, <-done, ErrInterrupted)
			c.Interrupt()
			expectErr(t, wait(), ErrInterrupted)
		}
		done := blocked(t, c, c.Await)
		send(t, peer, "a")
		expectErr(t, <-done, nil)

		c.Interrupt() // just after the frame has begun
		done = blocked(t, c, func() error { _, err := c.Peek(2); return err })
		c.Interrupt()
		send(t, peer, "b")
		expectErr(t, <-done, nil)
		expectErr(t, c.Await(), nil) // which need not wait
		expectPeek(t, c, "ab")
		c.Consume(2)
		expectErr(t, c.Await(), ErrInterrupted)
	})
}

func TestPatienceBoundsAReadInsideAFrameAndNoWaitBetweenThem(t *testing.T) {
	eachTransport(t, func(t *testing.T, connect connector) {
		const patience = 5 * time.Millisecond
		c, peer := connect(Options{Patience: patience})
		_, err := c.Peek(1)
		expectErr(t, err, ErrNoProgress)
		_, err = c.Read(make([]byte, 1))
		expectErr(t, err, ErrNoProgress)

		done := blocked(t, c, c.Await)
		brokertest.Eventually(t, "it has waited for longer", func() bool { return c.Reading.Elapsed() > 4*patience || len(done) > 0 })
		send(t, peer, "a")
		expectErr(t, <-done, nil)
		expectPeek(t, c, "a")
	})
}

func TestWritesLargerThanASocketArriveWholeAndInOrder(t *testing.T) {
	noise := batchtest.Noise(rand.New(rand.NewPCG(1, 1)), 8<<20)
	eachTransport(t, func(t *testing.T, connect connector) {
		c, peer := connect(Options{})
		done := make(chan error, 1)
		go func() {
			defer c.CloseWrite()
			done <- errors.Join(c.Write(noise), c.Write(), c.Write(nil), c.Write(slices.Collect(slices.Chunk(noise, 4001))...))
		}()
		got, err := io.ReadAll(peer)
		if expectErr(t, errors.Join(err, <-done), nil); !bytes.Equal(got, slices.Concat(noise, noise)) {
			t.Errorf("%d bytes have arrived, and not those that were sent", len(got))
		}
		if failed, ok := errors.AsType[*WriteError](c.Write(noise)); !ok || failed.Peer != metrics.Client {
			t.Errorf("a write after the end gave %v", failed)
		}
	})
}

func TestTheKernelGathersAFrameThatNobodyReads(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux is asked")
	}
	const n = 1 << 20
	c, peer := pair(t, Options{})
	if c.Gather(n) || c.HungUp() || !c.Flushed() {
		t.Fatal("something has happened on a new connection")
	}
	go trickle(peer, rand.New(rand.NewPCG(1, 1)), make([]byte, n))
	brokertest.Eventually(t, "all has arrived", func() bool { return c.Gather(n) && c.HungUp() })
	if expectErr(t, c.Await(), nil); c.Arrived() != n || c.Unread() != n-c.Buffered() || !c.Gather(n) || c.Gather(n+1) {
		t.Errorf("%d bytes have arrived, and %d are unread", c.Arrived(), c.Unread())
	}
}
