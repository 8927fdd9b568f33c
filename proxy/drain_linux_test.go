package proxy_test

import (
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"kproxy/proxy"
)

func TestShutdownDoesNotWaitForAnIdleClientWhoseHostHasGone(t *testing.T) {
	var r *rig
	proxy.WithDrainTimes(0, 10*time.Millisecond, func() { r = start(t, proxy.Options{}) })
	client, err := net.Dial("tcp", r.proxy.Addr().String())
	equal(t, "Dial", err, nil)
	defer client.Close()
	_, err = client.Write(new(kmsg.RequestFormatter).AppendRequest(nil, kmsg.NewPtrApiVersionsRequest(), 1))
	equal(t, "Write", err, nil)
	_, err = client.Read(make([]byte, 1)) // so it has reached its broker
	equal(t, "Read", err, nil)

	raw, err := client.(*net.TCPConn).SyscallConn()
	equal(t, "SyscallConn", err, nil)
	dropAll := unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}}
	equal(t, "Control", raw.Control(func(fd uintptr) {
		equal(t, "the filter", unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &dropAll), nil)
	}), nil)

	done := r.shutDown(t.Context())
	r.awaitClosed(1, "shutdown")
	equal(t, "Shutdown", <-done, nil)
}
