package kafka

import (
	"crypto/tls"
	"fmt"
	"net/netip"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Redialer is a connection to a broker that comes and goes. It fails no test,
// so it can be used off the test's goroutine.
type Redialer struct {
	Addr netip.AddrPort
	// TLS is nil for plain text.
	TLS *tls.Config

	conn *Conn
}

// Try is Do with an error, after which the next call connects anew.
func Try[R kmsg.Response](r *Redialer, req kmsg.Request) (resp R, err error) {
	replies, err := TryAll[R](r, req)
	if err != nil {
		return resp, err
	}
	return replies[0], nil
}

// TryAll is Try with several requests in flight. It returns the replies that came before any error.
func TryAll[R kmsg.Response](r *Redialer, requests ...kmsg.Request) (replies []R, err error) {
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	if err := r.sendAll(requests); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoReply, err)
	}
	for range requests {
		resp, err := receive[R](r.conn)
		if err != nil {
			return replies, err
		}
		replies = append(replies, resp)
	}
	return replies, nil
}

func (r *Redialer) sendAll(requests []kmsg.Request) error {
	if r.conn == nil {
		conn, err := r.dial()
		if err != nil {
			return err
		}
		r.conn = conn
	}
	for _, req := range requests {
		if err := r.conn.send(req); err != nil {
			return err
		}
	}
	return nil
}

func (r *Redialer) dial() (*Conn, error) {
	if r.TLS != nil {
		return dialTLS(r.Addr, r.TLS)
	}
	return dial(r.Addr)
}

// Close closes the connection, if there is one.
func (r *Redialer) Close() {
	if r.conn != nil {
		r.conn.Close()
		r.conn = nil
	}
}
