package proxy_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/codec"
	"kproxy/internal/brokertest"
	"kproxy/proxy"
)

func (r *rig) shutDown(ctx context.Context) <-chan error {
	done := make(chan error, 1)
	go func() { done <- r.proxy.Shutdown(ctx) }()
	return done
}

func TestShutdownDeliversWhatIsDueAndForwardsOnlyWhatCannotBeRepeated(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	batch := text(codec.None, 0, 1)
	resume := r.broker.Hold(kmsg.Produce)
	busy, idle := r.dial(), r.dial()
	idle.Do(ping())
	busy.Send(brokertest.Produce(9, batch))
	r.awaitRequests(1, kmsg.Produce)

	done := r.shutDown(t.Context())
	idle.ExpectClosed()
	idle.Close()
	resume()
	busy.Receive()
	busy.ExpectClosed()
	busy.Send(brokertest.Produce(9, batch), ping(), brokertest.Fetch(0, 0), brokertest.Empty(kmsg.ApiVersions, 99), brokertest.OneWay(9, batch))
	busy.Close()
	equal(t, "Shutdown", <-done, nil)

	writes := r.broker.Requests(kmsg.Produce)
	equal(t, "writes forwarded", len(writes), 2)
	sameBytes(t, "the last one", writes[1].Frame, busy.Sent)
	equal(t, "batches counted", r.metric("batches_total", "peer=broker"), 2)
	equal(t, "fetches forwarded", len(r.broker.Requests(kmsg.Fetch)), 0)
	r.awaitClosed(2, "shutdown")
}

func TestShutdownServesANewConnectionsFirstRequests(t *testing.T) {
	var r *rig
	proxy.WithDrainTimes(time.Hour, time.Millisecond, func() { r = start(t, proxy.Options{}) })
	c := r.dial()
	c.Do(brokertest.Empty(kmsg.ApiVersions, 3))
	done := r.shutDown(t.Context())
	r.awaitRefusing()
	for range 10 {
		c.Do(brokertest.Produce(9, text(codec.None, 0, 1)))
	}
	c.Close()
	equal(t, "Shutdown", <-done, nil)
}

func TestShutdownWaitsForAPausedBrokerOnlyWithAcks0(t *testing.T) {
	broker := brokertest.Start(t, brokertest.Kafka4())
	resume := broker.Pause()
	var r *rig
	proxy.WithDrainTimes(0, 100*time.Millisecond, func() { r = startPaced(t, rarely, proxy.Options{}, broker) })
	r.writeAndLeave()
	waiting := r.dial()
	waiting.Send(ping())
	r.await(2, "connections")
	done := r.shutDown(t.Context())
	if _, err := waiting.Next(); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the waiting client got %v, want a reset", err)
	}
	r.awaitClosed(1, "shutdown")
	resume()
	r.awaitTranslatedWrites(1)
	equal(t, "Shutdown", <-done, nil)
}

func TestShutdownWaitsOnlyForWritesAndForClientsThatUseAcks0(t *testing.T) {
	var r *rig
	proxy.WithDrainTimes(0, 10*time.Millisecond, func() { r = start(t, proxy.Options{}) })
	batch := text(codec.None, 0, 1)
	idle, polling, oldPolling, oneWay, writing := r.dial(), r.dial(), r.dial(), r.dial(), r.dial()
	idle.Do(ping())
	oneWay.Send(brokertest.OneWay(9, batch))
	oneWay.Do(ping())
	r.broker.Hold(kmsg.Fetch)
	resume := r.broker.Hold(kmsg.Produce)
	polling.Do(ping())
	polling.Send(brokertest.Fetch(12, 0))
	oldPolling.Send(brokertest.Fetch(0, 0))
	writing.Send(brokertest.Produce(9, batch), brokertest.Fetch(12, 0))
	r.awaitRequests(2, kmsg.Fetch)
	r.awaitRequests(2, kmsg.Produce)

	done := r.shutDown(t.Context())
	r.awaitClosed(3, "shutdown")
	resume()
	writing.Receive()
	r.awaitClosed(4, "shutdown")
	oneWay.Send(brokertest.OneWay(9, batch))
	r.awaitRequests(3, kmsg.Produce)
	oneWay.Close()
	equal(t, "Shutdown", <-done, nil)
}

func TestShutdownCutsClientsOffWhenItsTimeIsUp(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	r.broker.Hold(kmsg.Fetch)
	pipelined, exclusive, halfSent := r.dial(), r.dial(), r.dial()
	pipelined.Send(brokertest.Fetch(12, 0))
	exclusive.Send(brokertest.Fetch(0, 0))
	halfSent.SendRaw(halfSent.Encode(brokertest.Produce(9, make([]byte, 1<<20)))[:100<<10])
	r.awaitRequests(2, kmsg.Fetch)
	r.await(3, "connections")

	ctx, cancel := context.WithCancel(t.Context())
	done := r.shutDown(ctx)
	cancel()
	if err := <-done; !errors.Is(err, context.Canceled) {
		t.Fatalf("Shutdown returned %v", err)
	}
	for _, c := range []*brokertest.Client{pipelined, exclusive, halfSent} {
		c.ExpectClosed()
	}
}

// plainAndTLS runs a test both ways.
func plainAndTLS(t *testing.T, o proxy.Options, test func(*testing.T, *rig)) {
	t.Helper()
	t.Run("plain", func(t *testing.T) {
		t.Parallel()
		test(t, start(t, o))
	})
	t.Run("TLS", func(t *testing.T) {
		t.Parallel()
		test(t, newPKI(t).start(o))
	})
}

func TestShutdownAnswersRequestsThatHadComeButWereNotYetRead(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux does kproxy ask what the kernel holds")
	}
	plainAndTLS(t, proxy.Options{}, func(t *testing.T, r *rig) {
		resume := r.broker.Hold(kmsg.Fetch)
		c := r.dial()
		c.Send(brokertest.Fetch(0, 0)) // exclusive, so nothing more is read
		r.awaitRequests(1, kmsg.Fetch)
		const writes = 100 // more than the queue and the read buffer hold
		for range writes {
			c.Send(brokertest.Produce(9, text(codec.None, 0, 3)))
		}
		done := r.shutDown(t.Context())
		r.awaitRefusing()
		resume()
		for range 1 + writes {
			c.Receive()
		}
		c.ExpectClosed()
		c.Send(brokertest.OneWay(9, text(codec.None, 0, 3)))
		c.Close()
		equal(t, "Shutdown", <-done, nil)
		equal(t, "writes forwarded", len(r.broker.Requests(kmsg.Produce)), writes+1)
	})
}

func TestShutdownEndsForAClientThatNeverPausesAndAnswersAllThatItForwarded(t *testing.T) {
	t.Parallel()
	plainAndTLS(t, proxy.Options{}, func(t *testing.T, r *rig) {
		c := r.dial()
		c.Do(ping())
		frame := c.Encode(brokertest.Produce(9, text(codec.None, 0, 30)))
		var writer sync.WaitGroup
		writer.Go(func() {
			for c.Write(frame) == nil {
				runtime.Gosched()
			}
		})
		c.ReceiveRaw()
		done := r.shutDown(t.Context())
		replies := 1
		for _, err := c.ReadFrame(); err == nil; _, err = c.ReadFrame() {
			replies++
		}
		c.Close()
		writer.Wait()
		equal(t, "Shutdown", <-done, nil)
		equal(t, "writes forwarded", len(r.broker.Requests(kmsg.Produce)), replies)
		r.awaitClosed(1, "shutdown")
	})
}

func TestShutdownFinishesReadingARequestThatHasBegun(t *testing.T) {
	t.Parallel()
	plainAndTLS(t, proxy.Options{}, func(t *testing.T, r *rig) {
		c := r.dial()
		frame := c.Encode(brokertest.Produce(9, text(codec.None, 0, 10)))
		c.SendRaw(frame[:20])
		r.await(20, "network_bytes_total", "peer=client", "flow=received")
		done := r.shutDown(t.Context())
		r.awaitRefusing()
		c.SendRaw(frame[20:])
		c.Receive()
		c.ExpectClosed()
		c.Close()
		equal(t, "Shutdown", <-done, nil)
	})
}

func TestShutdownLosesNoWriteOfAProducerThatNeverReads(t *testing.T) {
	t.Parallel()
	plainAndTLS(t, proxy.Options{}, func(t *testing.T, r *rig) {
		const writes = 2000 // enough for some to be unsent when it closes
		c := r.dial()
		c.Do(ping())
		done := r.shutDown(t.Context())
		r.awaitRefusing()
		frame := c.Encode(brokertest.OneWay(9, text(codec.None, 0, 50)))
		for range writes {
			c.SendRaw(frame)
		}
		c.Close()
		equal(t, "Shutdown", <-done, nil)
		equal(t, "writes forwarded", len(r.broker.Requests(kmsg.Produce)), writes)
	})
}

func TestAFaultDuringADrainIsStillReported(t *testing.T) {
	t.Parallel()
	r := start(t, proxy.Options{})
	c := r.dial()
	c.Do(ping())
	done := r.shutDown(t.Context())
	c.ExpectClosed()
	c.SendRaw([]byte("GET /"))
	equal(t, "Shutdown", <-done, nil)
	r.awaitClosed(1, "bad_request")
}

// awaitRefusing waits until Shutdown has begun.
func (r *rig) awaitRefusing() {
	r.Helper()
	brokertest.Eventually(r.T, "the proxy is stopping", r.proxy.Stopping)
}
