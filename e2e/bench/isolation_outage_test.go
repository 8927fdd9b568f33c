//go:build e2e

package bench

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/crowd"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/kproxy"
	"kproxy/e2e/internal/loopback"
)

// frozenBroker has 20 clients leave 20 connections behind each second, so that 8 s use up max_connections.
func (t trial) frozenBroker() {
	cluster := kafka.Start(t, kafka.Options{Version: kafka.Latest, Brokers: 3})
	frozen, data := cluster.Broker(3), crowd.Text(1000, batch.None)
	proxy := t.program.Start(t, cluster.Addr(), t.mergeYAML([]string{"limits: {max_connections: 160}", t.yaml}))
	newLog := func() *crowd.Log {
		return &crowd.Log{Partition: cluster.CreateTopic(t, kafka.TopicSpec{Replicas: [][]int32{{frozen.ID}}})[0], Data: data}
	}
	watch := func(sound, stuck netip.AddrPort, length time.Duration) (_ crowd.Experience, unacked *crowd.Log, sent int64) {
		healthy := crowd.NewHealthy(t, cluster, crowd.Route{Addr: sound}, crowd.NewFetch)
		healthy.Reconnects = true
		healthy.MustComplete(t, 20)
		acked, unacked := newLog(), newLog()
		frozen.Process().Signal(syscall.SIGSTOP)
		defer frozen.Process().Signal(syscall.SIGCONT)
		quitters := crowd.Quitters(t, crowd.Route{Addr: stuck}, acked, unacked, 20, time.Second)
		return healthy.For(t, length), unacked, quitters.Stop().Total
	}
	direct, _, _ := watch(cluster.Addr(), frozen.Addr, t.window/2)
	proxied, unacked, sent := watch(proxy.Broker(1), proxy.Broker(frozen.ID), 12*time.Second)
	// Connections that the frozen broker had no room for are tried again after some seconds.
	for end := time.Now().Add(10 * time.Second); unacked.Written(t) < sent && time.Now().Before(end); {
		time.Sleep(100 * time.Millisecond)
	}
	unacked.WantStored(t, 0)
	t.report(proxied, direct, "", t.closures(proxy), fmt.Sprintf("%d of %d acks=0 writes stored", unacked.Size()/1000, sent/1000))
}

// logReader watches a client that connects anew for each round, after an outage that kproxy could not log.
func (t trial) logReader(exits bool) {
	cluster, dir := latest(t), t.TempDir()
	fifo, script := filepath.Join(dir, "log"), filepath.Join(dir, "kproxy")
	t.check(syscall.Mkfifo(fifo, 0o600))
	pipe, err := syscall.Open(fifo, syscall.O_RDWR|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	t.check(err)
	closePipe := sync.OnceFunc(func() { _ = syscall.Close(pipe) })
	defer closePipe()
	t.check(os.WriteFile(script, []byte("#!/bin/sh\nexec \"$BINARY\" \"$@\" 2>\"$FIFO\"\n"), 0o700))
	program := kproxy.Program{Path: script, Env: append([]string{"BINARY=" + t.program.Path, "FIFO=" + fifo}, t.env...)}

	link := netip.AddrPortFrom(loopback.Localhost, loopback.Reserve(t))
	cut := t.forward(link, cluster.Addr())
	proxy := program.Start(t, link, t.yaml)
	direct, proxied := t.healthy(crowd.Route{Addr: cluster.Addr()}, crowd.NewFetch), t.healthy(crowd.Route{Addr: proxy.Addr}, crowd.NewFetch)
	direct.Reconnects, proxied.Reconnects = true, true

	if exits {
		closePipe()
	}
	for !exits && err == nil { // until the pipe is full
		_, err = syscall.Write(pipe, []byte{'\n'})
	}
	cut()
	proxied.For(t, time.Second)
	t.forward(link, cluster.Addr())
	time.Sleep(time.Second) // kproxy may remember a failure for a moment.

	directly, through := direct.For(t, t.window/4), proxied.For(t, t.window/2)
	fate := "kproxy died"
	if proxy.Exited() == nil {
		fate = fmt.Sprintf("%v log lines dropped; SIGTERM ", proxy.Metric(t, "kproxy_log_lines_dropped_total"))
		proxy.Signal(syscall.SIGTERM)
		for end := time.Now().Add(5 * time.Second); proxy.Exited() == nil && time.Now().Before(end); {
			time.Sleep(10 * time.Millisecond)
		}
		if proxy.Exited() == nil {
			fate += "ignored for 5 s"
		} else {
			fate += "obeyed"
		}
	}
	proxy.Stop(t, os.Kill)
	t.report(through, directly, "", fate, "")
}

// forward stands for a broker that can be taken away at once, and be back as quickly.
func (t trial) forward(from, to netip.AddrPort) (cut func()) {
	listener, err := net.Listen("tcp", from.String())
	t.check(err)
	ctx, cancel := context.WithCancel(t.Context())
	cut = func() { listener.Close(); cancel() }
	t.Cleanup(cut)
	relay := func(dst, src net.Conn) {
		defer context.AfterFunc(ctx, func() { src.Close() })()
		_, _ = io.Copy(dst, src) // Either end's error is for the other to notice.
		dst.Close()
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", to.String())
			if err != nil {
				near.Close()
				continue
			}
			go relay(near, far)
			go relay(far, near)
		}
	}()
	return cut
}
