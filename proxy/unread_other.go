//go:build !linux

package proxy

// unread cannot ask the kernel here. A drain then treats what that holds as
// having come too late, which is safe.
func (s *socket) unread() int { return 0 }
