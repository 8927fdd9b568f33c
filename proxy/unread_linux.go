package proxy

import "golang.org/x/sys/unix"

// unread returns how many bytes the kernel holds for the socket.
func (s *socket) unread() (n int) {
	if raw, err := s.tcp.SyscallConn(); err == nil {
		// Both fail only on a closed socket, which holds nothing.
		_ = raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ) })
	}
	return n
}
