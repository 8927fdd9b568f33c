//go:build e2e

package bench

import (
	"os"
	"time"
)

// idleRSS measures fresh processes whose connections have each made their
// first requests and then fallen silent.
func (r *run) idleRSS(connections int, settle time.Duration, target float64) {
	var rssMB [2]series // this build's, and the other's
	// Memory varies less than time does.
	for range min(r.rounds, 3) {
		for i, via := range r.viaKproxy(false, "") {
			conns := r.dial(via, connections)
			time.Sleep(settle)
			rssMB[i] = append(rssMB[i], float64(via.process.RSS(r))/1e6)
			if open := via.proxy.Metric(r, "process_open_fds"); int(open) < connections {
				r.Fatalf("kproxy has %v files open for %d connections", open, connections)
			}
			for _, c := range conns {
				c.Close()
			}
			via.proxy.Stop(r, os.Kill)
		}
	}
	r.state("RSS, MB", rssMB[0], target)
	if rssMB[1] != nil {
		r.compare("RSS, MB", rssMB[0], "the other build", rssMB[1], noTarget)
	}
}
