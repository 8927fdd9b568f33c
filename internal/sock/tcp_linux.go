package sock

import (
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"kproxy/internal/cpuclock"
)

// tcpConn reads and writes without telling Go's scheduler. These calls never
// block, and announcing one wakes the runtime's monitor thread, which costs more
// than the call.
//
// Long work needs that thread awake, or nothing would preempt it. So a call is
// announced now and then, and a rewrite announces itself.
type tcpConn struct {
	*net.TCPConn
	raw syscall.RawConn
	// reading is for one goroutine, and writeMu guards writing.
	reading, writing transfer
	writeMu          sync.Mutex
	// These are transfer's methods, bound once so that no call allocates.
	tryRead, tryAwait, tryWrite func(fd uintptr) bool
}

// transfer is the arguments and results of a call in progress. Its methods
// report false if the socket is not ready, to be called again when it is.
type transfer struct {
	p      []byte
	window *[]byte
	n      int
	errno  syscall.Errno
}

func newTCPConn(conn *net.TCPConn) *tcpConn {
	c := &tcpConn{TCPConn: conn}
	c.raw, _ = conn.SyscallConn() // it fails only for nil
	c.tryRead, c.tryAwait, c.tryWrite = c.reading.read, c.reading.await, c.writing.write
	return c
}

func (t *transfer) call(trap, fd uintptr, p []byte) (n uintptr) {
	const announceOneIn = 256
	if rand.N(announceOneIn) == 0 {
		cpuclock.Announce()
	}
	for t.errno = unix.EINTR; t.errno == unix.EINTR; {
		n, _, t.errno = unix.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	}
	if t.errno != 0 {
		return 0
	}
	return n
}

func (t *transfer) read(fd uintptr) bool {
	t.n = int(t.call(unix.SYS_READ, fd, t.p))
	return t.errno != unix.EAGAIN
}

func (t *transfer) await(fd uintptr) bool {
	window := windows.Get().(*[]byte)
	if t.n = int(t.call(unix.SYS_READ, fd, *window)); t.n > 0 {
		t.window = window
	} else {
		windows.Put(window)
	}
	return t.errno != unix.EAGAIN
}

func (t *transfer) write(fd uintptr) bool {
	for t.n < len(t.p) && (t.errno == 0 || t.errno == unix.EAGAIN) {
		if t.n += int(t.call(unix.SYS_WRITE, fd, t.p[t.n:])); t.errno == unix.EAGAIN {
			return false
		}
	}
	return true
}

// result ends a transfer, given the error of the wait.
func (t *transfer) result(op string, err error) (int, error) {
	n, errno := t.n, t.errno
	*t = transfer{}
	switch {
	case err != nil:
		return n, err
	case errno != 0:
		return n, os.NewSyscallError(op, errno)
	case n == 0 && op == "read":
		return 0, io.EOF
	default:
		return n, nil
	}
}

func (c *tcpConn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	c.reading.p = p
	return c.reading.result("read", c.raw.Read(c.tryRead))
}

func (c *tcpConn) await() (*[]byte, int, error) {
	err := c.raw.Read(c.tryAwait)
	window := c.reading.window
	n, err := c.reading.result("read", err)
	return window, n, err
}

func (c *tcpConn) Write(p []byte) (int, error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	c.writing.p = p
	return c.writing.result("write", c.raw.Write(c.tryWrite))
}

// What follows fails only on a closed socket, which holds nothing and has ended.

func (c *tcpConn) unread() int { return c.queued(unix.SIOCINQ) }
func (c *tcpConn) unsent() int { return c.queued(unix.SIOCOUTQ) }

func (c *tcpConn) queued(request uint) (n int) {
	_ = c.raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), request) })
	return n
}

// gather reports whether the kernel holds n bytes, and else makes room for them:
// a receive buffer grows only as it is read from, or to hold the low-water mark.
func (c *tcpConn) gather(n int) bool {
	if c.unread() >= n {
		return true
	}
	// The window stays shut unless several segments fit, and on loopback one has 64 KiB.
	const headroom = 256 << 10
	_ = c.raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 2*n+headroom)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1)
		_, _, _ = unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT) // which tells the peer of the room
	})
	return false
}

func (c *tcpConn) acknowledge() {
	_ = c.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
}

func (c *tcpConn) hungUp() bool {
	poll := []unix.PollFd{{Events: unix.POLLRDHUP}}
	err := c.raw.Control(func(fd uintptr) {
		poll[0].Fd = int32(fd)
		_, _ = unix.Poll(poll, 0)
	})
	return err != nil || poll[0].Revents != 0
}
