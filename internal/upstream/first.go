package upstream

import (
	"context"
	"errors"
	"net"
	"time"
)

type dialFunc func(ctx context.Context, candidate string) (*Conn, error)

// standing is what was last seen of a candidate. The lowest is tried first.
type standing uint8

const (
	well standing = iota
	unresponsive
	foreign
)

// firstOf returns a connection to one of the candidates. Those of another cluster
// are tried only once all the others have failed, since one may be only paused.
func firstOf(ctx context.Context, candidates []string, standingOf func(string) standing, headStart time.Duration, dial dialFunc) (*Conn, error) {
	if len(candidates) == 1 {
		return dial(ctx, candidates[0])
	}
	var by [foreign + 1][]string
	for _, c := range candidates {
		s := standingOf(c)
		by[s] = append(by[s], c)
	}
	conn, err := race(ctx, append(by[well], by[unresponsive]...), headStart, dial)
	if conn != nil {
		return conn, nil
	}
	conn, lastErr := race(ctx, by[foreign], headStart, dial)
	if conn != nil {
		return conn, nil
	}
	return nil, moreTelling(err, lastErr)
}

// race starts each candidate when the one before has failed, or has had its head
// start. None is given up until another has won, so one that is slow loses nothing.
func race(ctx context.Context, candidates []string, headStart time.Duration, dial dialFunc) (winner *Conn, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type result struct {
		conn *Conn
		err  error
	}
	results := make(chan result)
	for running := 0; running > 0 || len(candidates) > 0; {
		var next <-chan time.Time
		if len(candidates) > 0 {
			go func(candidate string) {
				conn, err := dial(ctx, candidate)
				results <- result{conn, err}
			}(candidates[0])
			running, candidates, next = running+1, candidates[1:], time.After(headStart)
		}
		select {
		case <-next:
		case r := <-results:
			switch running--; {
			case r.err != nil:
				err = moreTelling(err, r.err)
			case winner != nil:
				r.conn.Close()
			default:
				winner, candidates = r.conn, nil
				cancel()
			}
		}
	}
	if winner != nil {
		return winner, nil
	}
	return nil, err
}

// moreTelling picks one of two failures, either of which may be nil. That one
// broker is down must not hide why another refused, nor that it may be only paused.
func moreTelling(a, b error) error {
	rank := func(err error) int {
		switch {
		case err == nil:
			return 0
		case !errors.Is(err, ErrUnreachable):
			return 4
		case MayBePaused(err):
			return 3
		case !errors.Is(err, errDial):
			return 2
		default:
			return 1
		}
	}
	if rank(b) > rank(a) {
		return b
	}
	return a
}

// MayBePaused reports whether Dial failed for want of any answer. That is how a
// paused broker shows once its queue of new connections is full.
func MayBePaused(err error) bool {
	failed, ok := errors.AsType[net.Error](err)
	return ok && failed.Timeout() && errors.Is(err, errDial)
}
