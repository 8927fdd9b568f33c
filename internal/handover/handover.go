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
	"strconv"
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
	errOldUnit    = errors.New("the systemd unit is not Type=notify, so systemd would stop the new process with this one; install this release's unit and restart")
	errNoFolder   = errors.New("the working directory was already gone when kproxy started, and a new process needs one; restart instead")
	errDraining   = errors.New("the process before this one is still draining; try again once that has ended, at most shutdown.drain after the last handover")
)

// routes are the brokers that a process has learnt of. Clients come straight to their
// ports, and a cluster that wants a login would not tell the new process of them.
type routes struct {
	Bootstrap []string         `json:"bootstrap"`
	Brokers   map[int32]string `json:"brokers"`
	// Configured are those of its file, by which the new process tells what has been edited.
	Configured map[int32]string `json:"configured"`
}

// Process is this one, which may have a predecessor and may get a successor.
type Process struct {
	// upgrader is nil where the system cannot pass sockets on, or there is no folder.
	upgrader *tableflip.Upgrader
	// folder is where a successor starts.
	folder string
}

// New may be called once.
func New() (*Process, error) {
	folder, _ := os.Getwd()
	if folder == "" {
		return &Process{}, nil
	}
	upgrader, err := tableflip.New(tableflip.Options{UpgradeTimeout: readyTimeout})
	if errors.Is(err, tableflip.ErrNotSupported) {
		err = nil
	}
	return &Process{upgrader, folder}, err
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
func (p *Process) Brokers(o proxy.Options, ports address.Ports) map[int32]string {
	var inherited routes
	isOurs := func(broker string) bool { return slices.Contains(o.Bootstrap, broker) }
	if p.upgrader == nil || !p.upgrader.HasParent() || json.Unmarshal([]byte(os.Getenv(routesVariable)), &inherited) != nil ||
		!slices.ContainsFunc(inherited.Bootstrap, isOurs) {
		return o.Brokers
	}
	return inherited.into(o, ports)
}

// into returns the brokers of o with these, which are newer, unless the configuration
// has since changed a broker's address, dropped it, or left it no port.
func (r routes) into(o proxy.Options, ports address.Ports) map[int32]string {
	all := map[int32]string{}
	maps.Copy(all, o.Brokers)
	for node, broker := range r.Brokers {
		if _, err := ports.Of(node); r.Configured[node] == o.Brokers[node] && (err == nil || o.Routing.Mode != proxy.Ports) {
			all[node] = broker
		}
	}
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
func (p *Process) HandOver(o proxy.Options, brokers []proxy.Broker) error {
	switch {
	case os.Getpid() == 1:
		return errProcessOne
	case os.Getenv("SYSTEMD_EXEC_PID") == strconv.Itoa(os.Getpid()) && os.Getenv("NOTIFY_SOCKET") == "":
		return errOldUnit
	case p.upgrader == nil:
		return errNoFolder
	}
	moment, cancel := context.WithTimeout(context.Background(), time.Second) // to notice one that has just ended
	defer cancel()
	if p.upgrader.WaitForParent(moment) != nil {
		return errDraining
	}
	known := routes{Bootstrap: o.Bootstrap, Brokers: map[int32]string{}, Configured: o.Brokers}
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
	if err := p.upgrader.Upgrade(); err != nil {
		return fmt.Errorf("running %s in the folder %s: %w", os.Args[0], p.folder, err)
	}
	return nil
}

// Stop ends a handover that is under way, and lets go of the listeners that were kept for one.
func (p *Process) Stop() {
	if p.upgrader != nil {
		p.upgrader.Stop()
		<-p.upgrader.Exit()
	}
}
