// Package address reads and compares the addresses in a configuration, alike for
// the YAML file and for the Go API, and says which port is which broker's.
package address

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// MaxPort is the last TCP port.
const MaxPort = 65535

var (
	hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)
	// numeric is a port or a mistyped IPv4 address, never a name.
	numeric = regexp.MustCompile(`^[\d.]+$`)
)

// ParseBroker reads an address that kproxy dials.
func ParseBroker(text string) (string, error) {
	address, err := parseAddress(text, "9092")
	if err != nil {
		return "", err
	}
	switch host, port := Split(address); {
	case host == "":
		return "", fmt.Errorf("%q has no host; did you mean %q?", text, "127.0.0.1"+address)
	case port == 0:
		return "", fmt.Errorf("%q has port 0, on which no broker listens", text)
	}
	return address, nil
}

// ParseBind reads an address that kproxy listens on. No host means
// every interface, and port 0 a free one.
func ParseBind(text string) (string, error) { return parseAddress(text, "PORT") }

func parseAddress(text, usualPort string) (string, error) {
	if strings.Contains(text, "@") {
		return "", errors.New("an address takes no user or password; a login goes in upstream.sasl")
	}
	if scheme, rest, ok := strings.Cut(text, "://"); ok {
		if strings.HasSuffix(strings.ToUpper(scheme), "SSL") {
			return "", fmt.Errorf("%q has a scheme; write %q, and \"tls: {enabled: true}\" beside it", text, strings.TrimSuffix(rest, "/"))
		}
		return "", fmt.Errorf("%q has a scheme; did you mean %q?", text, strings.TrimSuffix(rest, "/"))
	}
	if strings.Count(text, ":") > 1 && strings.ContainsAny(text, " ;") {
		return "", fmt.Errorf("%q looks like several addresses; a list has commas between them", text)
	}
	if _, err := strconv.ParseUint(text, 10, 16); err == nil {
		return "", fmt.Errorf("%q has no host; did you mean %q?", text, "127.0.0.1:"+text)
	}
	if host := strings.Trim(text, "[]"); isHost(host) {
		return "", fmt.Errorf("%q has no port; did you mean %q?", text, net.JoinHostPort(host, usualPort))
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return "", fmt.Errorf("%q is not HOST:PORT", text)
	}
	if host != "" && !isHost(host) {
		return "", fmt.Errorf("%q does not start with a host name or an IP address", text)
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("%q does not end in a port, a number up to %d", text, MaxPort)
	}
	return net.JoinHostPort(host, port), nil
}

// ParseAdvertisedHost reads the host that clients are sent to.
func ParseAdvertisedHost(text string) (string, error) {
	host := strings.Trim(text, "[]")
	if IsWildcard(host) {
		return "", fmt.Errorf("%q cannot be dialled; give the name or address by which clients reach kproxy", text)
	}
	if isHost(host) {
		return host, nil
	}
	if _, rest, ok := strings.Cut(text, "://"); ok {
		host = rest
	}
	if bare, _, err := net.SplitHostPort(host); err == nil {
		host = bare
	}
	if isHost(host) {
		return "", fmt.Errorf("%q is more than a host; did you mean %q?", text, host)
	}
	return "", fmt.Errorf("%q is not a host name or an IP address", text)
}

// ParseServerName reads a name that certificates must hold.
func ParseServerName(text string) (string, error) {
	if !isHost(text) {
		return "", fmt.Errorf("%q is not a host name or an IP address; give one that the brokers' certificates hold, with no port", text)
	}
	return text, nil
}

// IDMark stands for the node id in a host template.
const IDMark = "{id}"

// ParseHostTemplate reads a host name with IDMark in it.
func ParseHostTemplate(text string) (string, error) {
	switch host := strings.Replace(text, IDMark, "1", 1); {
	case strings.Count(text, IDMark) != 1:
		return "", fmt.Errorf("%q must have %s exactly once, as in b%[2]s.kafka.example.com", text, IDMark)
	case numeric.MatchString(host) || net.ParseIP(host) != nil:
		return "", fmt.Errorf("%q gives an IP address, and TLS tells kproxy only of a host name", text)
	case !isHost(host) || slices.Contains(strings.Split(host, "."), ""):
		return "", fmt.Errorf("%q does not give a host name; it takes no scheme, port or final dot", text)
	}
	return text, nil
}

// Split splits an address that parseAddress has passed.
func Split(address string) (string, int) {
	host, digits, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(digits)
	return host, port
}

func isHost(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || hostName.MatchString(host) && !numeric.MatchString(host)
}

// IsWildcard reports whether a host stands for every interface.
func IsWildcard(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

// IsLoopback reports whether a host is surely this machine.
func IsLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// IsRemote reports whether an address may be off this machine.
func IsRemote(address string) bool {
	host, _ := Split(address)
	return !IsLoopback(host)
}

// Reaches reports whether dialling one address surely leads to a listener on
// the other. It resolves no name, so that a file checks alike on every machine.
func Reaches(dialled, bound string) bool {
	canonical := func(host string) string {
		if host = strings.ToLower(host); host == "localhost" {
			return "127.0.0.1"
		}
		return host
	}
	dialledHost, dialledPort := Split(dialled)
	boundHost, boundPort := Split(bound)
	local := IsLoopback(dialledHost) || IsWildcard(dialledHost)
	return boundPort != 0 && dialledPort == boundPort &&
		(canonical(dialledHost) == canonical(boundHost) || local && IsWildcard(boundHost))
}

// Collide reports whether two listeners would need the same socket.
func Collide(a, b string) bool {
	hostA, portA := Split(a)
	hostB, portB := Split(b)
	return Reaches(a, b) || portA != 0 && portA == portB && (IsWildcard(hostA) || IsWildcard(hostB))
}
