package proxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"

	proxyproto "github.com/pires/go-proxyproto"
)

var errProxyHeader = errors.New("no valid PROXY protocol header from a peer in listen.proxy_protocol.trusted")

// clientOf returns the client's address. A trusted peer must state it, and no other may.
func (p *Proxy) clientOf(tcp *net.TCPConn) (netip.AddrPort, error) {
	peer := addrPort(tcp.RemoteAddr().(*net.TCPAddr))
	if !slices.ContainsFunc(p.balancers, func(network netip.Prefix) bool { return network.Contains(peer.Addr().WithZone("")) }) {
		return peer, nil
	}
	raw, err := readProxyHeader(tcp)
	if err != nil {
		return peer, err
	}
	header, err := proxyproto.Read(bufio.NewReader(bytes.NewReader(raw)))
	if err != nil {
		return peer, fmt.Errorf("%w: %w", errProxyHeader, err)
	}
	if source, _, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
		return addrPort(source), nil
	}
	return peer, nil // the balancer speaks for itself, as in a health check
}

func addrPort(a *net.TCPAddr) netip.AddrPort {
	return netip.AddrPortFrom(a.AddrPort().Addr().Unmap(), a.AddrPort().Port())
}

// readProxyHeader takes no byte beyond the header, as the library's buffer would: the relay reads the socket itself.
func readProxyHeader(r io.Reader) ([]byte, error) {
	const v2FixedLen, v1MaxLen = 16, 107
	var header []byte
	var err error
	more := func(n int) bool {
		header = append(header, make([]byte, n)...)
		_, err = io.ReadFull(r, header[len(header)-n:])
		return err == nil
	}
	switch {
	case !more(len(proxyproto.SIGV1)):
	case bytes.Equal(header, proxyproto.SIGV1):
		for header[len(header)-1] != '\n' && len(header) < v1MaxLen && err == nil {
			more(1)
		}
	case !bytes.HasPrefix(proxyproto.SIGV2, header):
		err = fmt.Errorf("%w: it begins with %q", errProxyHeader, header)
	case more(v2FixedLen - len(header)):
		more(int(binary.BigEndian.Uint16(header[v2FixedLen-2:])))
	}
	return header, err
}
