package sample

import (
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kgo"

	"kproxy/internal/credentials"
)

// Access says how to reach the brokers. The zero value is plain TCP.
type Access struct {
	Credentials *credentials.Store
	// HasIdentities says that kproxy holds certificates, but only its clients'.
	HasIdentities bool
}

func (a Access) options() ([]kgo.Opt, error) {
	if a.Credentials == nil {
		return nil, nil
	}
	config, err := a.Credentials.Client("", "") // kgo fills in each broker's host
	if err != nil {
		return nil, err
	}
	var opts []kgo.Opt
	if config != nil {
		opts = append(opts, kgo.DialTLSConfig(config))
	}
	if mechanism := a.Credentials.Mechanism(); mechanism != nil {
		opts = append(opts, kgo.SASL(mechanism))
	}
	return opts, nil
}

// explain adds to a broker's refusal what the settings lack.
func (a Access) explain(err error) error {
	if a.HasIdentities && (errors.Is(err, errForbidden) || errors.Is(err, errNoTopics) || isHangUp(err)) {
		return fmt.Errorf("%w; analyze showed no certificate, since those in upstream.tls.identities are the clients' own: "+
			"give it a file with upstream.tls.cert_file", err)
	}
	return err
}

// explainDial is explain for a first request, where a hang-up is rarely a fault.
func (a Access) explainDial(err error) error {
	if isHangUp(err) && !a.HasIdentities {
		return fmt.Errorf("%w; the broker hung up, so check upstream.tls and upstream.sasl in the file for --config", err)
	}
	return a.explain(err)
}

// isHangUp reports whether a broker took the connection and then ended it,
// with a TLS alert or without.
func isHangUp(err error) bool {
	if _, ok := errors.AsType[*kgo.ErrFirstReadEOF](err); ok {
		return true
	}
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op != "dial" && !op.Timeout() || errors.Is(err, io.EOF)
}
