// Package handover passes a process's listeners and routes to a new one, so that
// an upgrade refuses no connection.
package handover

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"github.com/cloudflare/tableflip"
	"github.com/coreos/go-systemd/v22/daemon"

	"kproxy/internal/address"
	"kproxy/proxy"
)

const (
	// readyTimeout is for a new process that hangs. It needs no broker to become ready.
	readyTimeout = 30 * time.Second
	// routesVariable is read by later releases, so its JSON may only gain fields.
	routesVariable = "KPROXY_HANDOVER_ROUTES"
)

var (
	errProcessOne = errors.New("kproxy is process 1, whose end would stop the container and the new process with it; replace the container instead")
	errDraining   = errors.New("the process before this one is still draining; try again once that has ended, at most shutdown.drain after the last handover")
)

// routes are the brokers that a process has learnt of. Clients come straight to their
// ports, and a cluster that wants a login would not tell the new process of them.
type routes struct {
	Bootstrap []string         `json:"bootstrap"`
	Brokers   map[int32]string `json:"brokers"`
}

// Process is this one, which may have a predecessor and may get a successor.
type Process struct {
	// upgrader is nil where the system cannot pass sockets on.
	upgrader *tableflip.Upgrader
}

// New may be called once.
func New() (*Process, error) {
	upgrader, err := tableflip.New(tableflip.Options{UpgradeTimeout: readyTimeout})
	if errors.Is(err, tableflip.ErrNotSupported) {
		err = nil
	}
	return &Process{upgrader}, err
}

// Listen takes over the predecessor's listener at an address, or else binds it.
func (p *Process) Listen(at string) (net.Listener, error) {
	if _, port := address.Split(at); port == 0 || p.upgrader == nil { // any free port is no address to come back to
		return net.Listen("tcp", at)
	}
	var cause error // of which the library keeps only the text
	l, err := p.upgrader.ListenWithCallback("tcp", at, func(network, at string) (l net.Listener, _ error) {
		l, cause = net.Listen(network, at)
		return l, cause
	})
	return l, cmp.Or(cause, err)
}

// Brokers returns those of o, and the predecessor's if that shared a bootstrap address, and so the cluster.
func (p *Process) Brokers(o proxy.Options) map[int32]string {
	var inherited routes
	isOurs := func(broker string) bool { return slices.Contains(o.Bootstrap, broker) }
	if p.upgrader == nil || !p.upgrader.HasParent() || json.Unmarshal([]byte(os.Getenv(routesVariable)), &inherited) != nil ||
		!slices.ContainsFunc(inherited.Bootstrap, isOurs) {
		return o.Brokers
	}
	all := map[int32]string{}
	maps.Copy(all, o.Brokers)
	maps.Copy(all, inherited.Brokers) // which are newer
	return all
}

// Ready tells systemd which process to follow, and then the predecessor to drain.
func (p *Process) Ready(log *slog.Logger) error {
	// The package's script goes by the status, which releases without a handover lack.
	state := fmt.Sprintf("MAINPID=%d\nSTATUS=Serving; SIGUSR2 hands over to a new process\n%s", os.Getpid(), daemon.SdNotifyReady)
	if _, err := daemon.SdNotify(false, state); err != nil {
		log.Warn("cannot notify systemd at NOTIFY_SOCKET", "error", err)
	}
	if p.upgrader == nil {
		return nil
	}
	return p.upgrader.Ready()
}

// HandOver starts the binary that is now at this one's path, and returns once that is ready.
// After an error nothing has changed.
func (p *Process) HandOver(bootstrap []string, brokers []proxy.Broker) error {
	if os.Getpid() == 1 {
		return errProcessOne
	}
	moment, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
	defer cancel()
	if p.upgrader.WaitForParent(moment) != nil {
		return errDraining
	}
	known := routes{bootstrap, map[int32]string{}}
	for _, b := range brokers {
		if _, err := address.ParseBroker(b.Address); err == nil && b.Advertised != "" {
			known.Brokers[b.NodeID] = b.Address
		}
	}
	encoded, err := json.Marshal(known)
	if err == nil {
		err = os.Setenv(routesVariable, string(encoded))
	}
	if err != nil {
		return err
	}
	return p.upgrader.Upgrade()
}

// Stop ends a handover that is under way, and lets go of the listeners that were kept for one.
func (p *Process) Stop() {
	if p.upgrader != nil {
		p.upgrader.Stop()
		<-p.upgrader.Exit()
	}
}
