//go:build unix

package handover

import (
	"os"
	"os/signal"
	"syscall"
)

// Notify relays the signal that asks for a handover.
func Notify(c chan<- os.Signal) { signal.Notify(c, syscall.SIGUSR2) }
