package upstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// logIn is for a new connection.
func (c *Conn) logIn(ctx context.Context) error {
	if err := c.askVersions(c.ask); err != nil {
		return err
	}
	if !c.Versions.Serves(kmsg.SASLHandshake, 1) {
		return c.loginFailed(errors.New("upstream.sasl needs Kafka 1.0 or later"))
	}
	return c.login(ctx, c.ask)
}

// LoginDue reports whether kproxy's login must be renewed before the next
// request. An idle connection needs no timer: a broker enforces the lifetime
// only on a request, and takes a new login even after it.
func (c *Conn) LoginDue() bool { return !c.renewAt.IsZero() && time.Now().After(c.renewAt) }

// RenewLogin logs in with the current password. Nothing else may be under way
// on the connection.
func (c *Conn) RenewLogin(ctx context.Context, do RoundTrip) error {
	err := c.login(ctx, do)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return c.dialer.noteFailure(c.Address, err)
}

func (c *Conn) login(ctx context.Context, do RoundTrip) error {
	start := time.Now()
	lifetime, err := c.authenticate(ctx, do)
	if err != nil {
		return c.loginFailed(err)
	}
	if c.renewAt = (time.Time{}); lifetime > 0 {
		// The second half is for requests that wait in the broker behind a long poll.
		// But a broker allows only one login a second.
		c.renewAt = time.Now().Add(max(lifetime/2-time.Since(start), time.Second))
	}
	return nil
}

func (c *Conn) loginFailed(cause error) error {
	return fmt.Errorf("%w: %s: %w", ErrLogin, c.Address, cause)
}

// authenticate returns how long the login lasts, or zero if it does not expire.
func (c *Conn) authenticate(ctx context.Context, do RoundTrip) (time.Duration, error) {
	mechanism := c.dialer.credentials().Mechanism()
	if err := handshake(mechanism.Name(), do); err != nil {
		return 0, err
	}
	session, token, err := mechanism.Authenticate(ctx, c.host)
	for err == nil {
		req, resp := kmsg.NewPtrSASLAuthenticateRequest(), kmsg.NewPtrSASLAuthenticateResponse()
		req.Version, req.SASLAuthBytes = min(c.Versions[kmsg.SASLAuthenticate].Max, req.MaxVersion()), token
		if err := do(req, resp); err != nil {
			return 0, err
		}
		if refusal := kerr.TypedErrorForCode(resp.ErrorCode); refusal != nil {
			return 0, fmt.Errorf("%s; see upstream.sasl.username and password_file", refusal.Message)
		}
		var done bool
		if done, token, err = session.Challenge(resp.SASLAuthBytes); done && err == nil {
			return time.Duration(min(resp.SessionLifetimeMillis, longestLifetime.Milliseconds())) * time.Millisecond, nil
		}
	}
	return 0, err
}

// longestLifetime keeps a broker's "for ever" from overflowing.
const longestLifetime = 365 * 24 * time.Hour

func handshake(mechanism string, do RoundTrip) error {
	req, resp := kmsg.NewPtrSASLHandshakeRequest(), kmsg.NewPtrSASLHandshakeResponse()
	req.Version, req.Mechanism = 1, mechanism
	if err := do(req, resp); err != nil {
		return err
	}
	switch resp.ErrorCode {
	case kerr.UnsupportedSaslMechanism.Code:
		return fmt.Errorf("the broker offers %q, and not %s", resp.SupportedMechanisms, mechanism)
	case kerr.IllegalSaslState.Code:
		return errors.New("the broker's listener takes no SASL login")
	default:
		return kerr.ErrorForCode(resp.ErrorCode)
	}
}
