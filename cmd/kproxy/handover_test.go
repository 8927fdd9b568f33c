//go:build unix

package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/brokertest"
)

func freeAddress(t *testing.T) string { return fmt.Sprint("127.0.0.1:", brokertest.ReservePort(t)) }

func TestAHandoverTakesEveryPortAndSystemdAlong(t *testing.T) {
	broker, brokerPort := brokertest.Start(t, brokertest.Kafka4()), freeAddress(t)
	_, port, _ := net.SplitHostPort(brokerPort)
	config := fmt.Sprintf("upstream: {bootstrap: %q}\nlisten: {address: %q}\nadmin: {address: %q}\nrouting: {first_port: %s}\nlog: {format: json}\n",
		broker.Addr(), freeAddress(t), freeAddress(t), port)
	cmd := command(t, config, "run", "--config", "k.yaml")
	binary, link := cmd.Path, filepath.Join(cmd.Dir, "kproxy")
	install := func(target string) {
		_ = os.Remove(link)
		must(t, os.Symlink(target, link))
	}
	install(binary)
	systemd, err := net.ListenPacket("unixgram", filepath.Join(cmd.Dir, "n"))
	must(t, err)
	defer systemd.Close()
	wantNotified := func(pid int) {
		t.Helper()
		state := make([]byte, 200)
		n, _, err := systemd.ReadFrom(state)
		if got := string(state[:n]); err != nil || !strings.HasPrefix(got, fmt.Sprintf("MAINPID=%d\n", pid)) || !strings.HasSuffix(got, "READY=1") {
			t.Fatalf("systemd got %q for process %d; error %v", got, pid, err)
		}
	}
	cmd.Path, cmd.Args[0], cmd.Env = link, link, append(cmd.Env, "NOTIFY_SOCKET=n")
	p := start(t, cmd)
	wantNotified(cmd.Process.Pid)
	brokertest.Dial(t, p.addresses.Listen).Do(brokertest.Empty(kmsg.Metadata, 1))
	wantServed := func() {
		t.Helper()
		p.get("/readyz", http.StatusOK)
		for _, address := range []string{p.addresses.Listen, brokerPort} {
			brokertest.Dial(t, address).Do(brokertest.Empty(kmsg.Heartbeat, 0))
		}
	}

	t.Log("a bad binary, and a bad file")
	install(filepath.Join(cmd.Dir, "k.yaml"))
	p.signal(syscall.SIGUSR2)
	p.awaitText("the handover failed")
	wantServed()
	install(binary)
	writeFile(t, filepath.Join(cmd.Dir, "k.yaml"), config+"limts: {}")
	p.signal(syscall.SIGUSR2)
	p.awaitText("exit status 2")
	wantServed()

	t.Log("the broker no longer lists itself, so only the old process can tell the new one of it")
	broker.Answer(&kmsg.MetadataResponse{})
	another := brokertest.Start(t, brokertest.Kafka4())
	another.Answer(&kmsg.MetadataResponse{})
	writeFile(t, filepath.Join(cmd.Dir, "k.yaml"), strings.Replace(config, broker.Addr(), broker.Addr()+","+another.Addr(), 1))
	resume, writer := broker.Hold(kmsg.Produce), brokertest.Dial(t, brokerPort)
	writer.Send(brokertest.Produce(9, nil))
	brokertest.Eventually(t, "the broker has the write", func() bool { return len(broker.Requests(kmsg.Produce)) == 1 })
	p.signal(syscall.SIGUSR2)
	successor := p.awaitLog("listening").Pid
	t.Cleanup(func() { _ = syscall.Kill(successor, syscall.SIGKILL) })
	wantNotified(successor)

	t.Log("no second handover while the old process awaits a reply")
	must(t, syscall.Kill(successor, syscall.SIGUSR2))
	p.awaitText("still draining")
	resume()
	writer.Receive()
	p.expectExit(0)
	wantServed()
}
