//go:build !unix

package handover

import "os"

// Notify does nothing, since this system has no signal for a handover.
func Notify(chan<- os.Signal) {}
