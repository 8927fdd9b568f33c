package kafka

import (
	"fmt"
	"net/netip"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Redialer is a connection to a broker that comes and goes. It fails no test,
// so it can be used off the test's goroutine.
type Redialer struct {
	Addr netip.AddrPort

	conn *Conn
}

// Try is Do with an error, after which the next call connects anew.
func Try[R kmsg.Response](r *Redialer, req kmsg.Request) (resp R, err error) {
	if r.conn == nil {
		conn, err := dial(r.Addr)
		if err != nil {
			return resp, fmt.Errorf("%w: %w", ErrNoReply, err)
		}
		r.conn = conn
	}
	if err = r.conn.send(req); err != nil {
		err = fmt.Errorf("%w: %w", ErrNoReply, err)
	} else {
		resp, err = receive[R](r.conn)
	}
	if err != nil {
		r.Close()
	}
	return resp, err
}

// Close closes the connection, if there is one.
func (r *Redialer) Close() {
	if r.conn != nil {
		r.conn.Close()
		r.conn = nil
	}
}
