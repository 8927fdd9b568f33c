package upstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"kproxy/internal/compat"
	"kproxy/internal/credentials"
	"kproxy/internal/wire"
)

// maxNotes bounds each map where addresses come and go. Starting over costs only
// some first contacts.
const maxNotes = 10_000

// manner is how a broker is best greeted.
type manner uint8

const (
	unknown manner = iota
	listsVersions
	predatesVersions
	// wantsLogin puts the check off until after the client's login. It is a guess
	// from a hang-up, and lasts until a check succeeds with no login.
	wantsLogin
)

// endpoint is what was last seen at one IP address and port.
type endpoint struct {
	manner   manner
	versions compat.Versions
	// contacted is closed when the first attempt at this address has ended.
	contacted chan struct{}

	// These make it a last resort. mute is the reason why it gave no answer, and foreign a cluster id.
	down          bool
	mute, foreign string
}

// target is what was last seen of a host and port.
type target struct {
	addresses []string
	down      bool
}

func (d *Dialer) endpoint(address string) endpoint {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.endpoints[address]
}

// update returns the endpoint as it was.
func (d *Dialer) update(address string, change func(*endpoint)) endpoint {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.endpoints) > maxNotes {
		clear(d.endpoints)
	}
	was := d.endpoints[address]
	now := was
	change(&now)
	d.endpoints[address] = now
	return was
}

func (d *Dialer) addressStanding(address string) standing {
	switch e := d.endpoint(address); {
	case e.foreign != "":
		return foreign
	case e.down || e.mute != "":
		return unresponsive
	default:
		return well
	}
}

// targetStanding is that of the target's best address.
func (d *Dialer) targetStanding(name string) standing {
	d.mu.Lock()
	t := d.targets[name]
	d.mu.Unlock()
	switch {
	case t.down:
		return unresponsive
	case len(t.addresses) == 0:
		return well
	}
	best := foreign
	for _, address := range t.addresses {
		best = min(best, d.addressStanding(address))
	}
	return best
}

// awaitFirstContact gives one connection a head start at finding a broker's manner,
// since a broker logs each wrong guess. The caller calls done when its attempt ends.
func (d *Dialer) awaitFirstContact(ctx context.Context, address string) (done func()) {
	var own chan struct{}
	was := d.update(address, func(e *endpoint) {
		if e.contacted == nil {
			own = make(chan struct{})
			e.contacted = own
		}
	})
	if own != nil {
		return func() {
			d.update(address, func(e *endpoint) {
				if e.manner == unknown {
					e.contacted = nil
				}
			})
			close(own)
		}
	}
	if was.manner == unknown {
		select {
		case <-was.contacted:
		case <-ctx.Done():
		case <-time.After(d.network.HeadStart):
		}
	}
	return func() {}
}

// noteTarget logs an outage once when it begins, and once when it ends. A name
// is down only if all its addresses are.
func (d *Dialer) noteTarget(name string, addresses []string, err error) {
	down := errors.Is(err, errDial)
	d.mu.Lock()
	if len(d.targets) > maxNotes {
		clear(d.targets)
	}
	was := d.targets[name]
	d.targets[name] = target{addresses, down}
	d.mu.Unlock()
	if down {
		d.metrics.AddUpstreamErrors(ReasonDial, 1)
	}
	switch {
	case down && !was.down:
		d.log.Warn("cannot reach the broker; kproxy will keep trying", "broker", name, "error", err)
	case !down && was.down:
		d.log.Info("the broker is reachable", "broker", name)
	}
}

func (d *Dialer) noteChecked(c *Conn, loggedIn bool) {
	now := listsVersions
	if loggedIn {
		now = wantsLogin
	} else if len(c.Versions) == 0 {
		now = predatesVersions
	}
	was := d.update(c.Address, func(e *endpoint) { e.manner, e.versions = now, c.Versions })
	if now == predatesVersions && was.manner != now {
		d.metrics.AddUpstreamErrors(ReasonProbe, 1)
		d.log.Warn("the broker is too old to list its API versions, so requests go to it untranslated", "broker", c.Address)
	}
	d.noteAnswer(c.Address)
}

func (d *Dialer) noteWantsLogin(c *Conn) {
	d.update(c.Address, func(e *endpoint) { e.manner, e.versions = wantsLogin, c.Versions })
	d.noteAnswer(c.Address)
}

func (d *Dialer) noteAnswer(address string) {
	if was := d.update(address, func(e *endpoint) { e.mute = "" }); was.mute != "" {
		d.log.Info("the broker answers again", "broker", address)
	}
}

func (d *Dialer) noteSilent(address string) {
	if d.noteMute(address, ReasonSilent) {
		d.log.Warn("the broker is silent; new clients go to another bootstrap broker, or else wait for it", "broker", address, "waited", d.network.Silence)
	}
}

// noteMute reports whether that is news.
func (d *Dialer) noteMute(address, reason string) bool {
	d.metrics.AddUpstreamErrors(reason, 1)
	return d.update(address, func(e *endpoint) { e.mute = reason; e.doubt() }).mute != reason
}

// doubt allows for another release coming up at the address.
func (e *endpoint) doubt() {
	if e.manner == listsVersions {
		e.manner = unknown
	}
}

// noteFailure counts why an address gave no connection, and returns the error for
// the caller. What may be the fault of one client's certificate is not kept.
func (d *Dialer) noteFailure(address string, err error) error {
	switch {
	case errors.Is(err, errDial):
		d.update(address, func(e *endpoint) { e.down, e.foreign = true, ""; e.doubt() })
	case errors.Is(err, credentials.ErrNoIdentity):
	case errors.Is(err, ErrLogin):
		d.metrics.AddUpstreamErrors(ReasonLogin, 1)
	case errors.Is(err, ErrTLS):
		d.metrics.AddUpstreamErrors(ReasonTLS, 1)
	case IsAlert(err), hungUp(err) && credentials.HasIdentities(d.credentials().Options()):
		d.metrics.AddUpstreamErrors(ReasonTLS, 1)
		return fmt.Errorf("%w: %s: %w", ErrTLS, address, err)
	case errors.Is(err, wire.ErrMalformed):
		d.noteMute(address, ReasonProtocol)
		return fmt.Errorf("%w: %s: %w", ErrProtocol, address, err)
	default:
		if d.noteMute(address, ReasonProbe) {
			d.log.Warn("the broker hangs up on new connections; it may be at its connection limit, or want TLS", "broker", address, "error", err)
		}
		return fmt.Errorf("%w: %s hangs up: %w", ErrUnreachable, address, err)
	}
	return err
}
