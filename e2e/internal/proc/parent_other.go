//go:build !linux

package proc

import "syscall"

// killedWithParent has no equivalent here: only the tests' cleanups end children.
func killedWithParent() *syscall.SysProcAttr { return nil }
