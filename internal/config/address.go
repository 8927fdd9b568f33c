package config

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

const maxPort = 65535

var (
	hostName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*$`)
	// numeric is a port or a mistyped IPv4 address, never a name.
	numeric = regexp.MustCompile(`^[\d.]+$`)
)

// parseBrokerAddress reads an address that kproxy dials.
func parseBrokerAddress(text string) (string, error) {
	address, err := parseAddress(text, "9092")
	if err != nil {
		return "", err
	}
	switch host, port := hostPort(address); {
	case host == "":
		return "", fmt.Errorf("%q has no host; did you mean %q?", text, "127.0.0.1"+address)
	case port == 0:
		return "", fmt.Errorf("%q has port 0, on which no broker listens", text)
	}
	return address, nil
}

// parseBindAddress reads an address that kproxy listens on. No host means
// every interface, and port 0 a free one.
func parseBindAddress(text string) (string, error) { return parseAddress(text, "PORT") }

func parseAddress(text, usualPort string) (string, error) {
	if scheme, rest, ok := strings.Cut(text, "://"); ok {
		if strings.HasSuffix(strings.ToUpper(scheme), "SSL") {
			return "", fmt.Errorf("%q is a TLS listener, and kproxy does not speak TLS; give a plain listener's HOST:PORT", text)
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
		return "", fmt.Errorf("%q does not end in a port, a number up to %d", text, maxPort)
	}
	return net.JoinHostPort(host, port), nil
}

func parseAdvertisedHost(text string) (string, error) {
	host := strings.Trim(text, "[]")
	if isWildcard(host) {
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

// hostPort splits an address that parseAddress has passed.
func hostPort(address string) (string, int) {
	host, digits, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(digits)
	return host, port
}

func isHost(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || hostName.MatchString(host) && !numeric.MatchString(host)
}

func isWildcard(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// reaches reports whether dialling one address surely leads to a listener on
// the other. It resolves no name, so that a file checks alike on every machine.
func reaches(dialled, bound string) bool {
	canonical := func(host string) string {
		if host = strings.ToLower(host); host == "localhost" {
			return "127.0.0.1"
		}
		return host
	}
	dialledHost, dialledPort := hostPort(dialled)
	boundHost, boundPort := hostPort(bound)
	local := isLoopback(dialledHost) || isWildcard(dialledHost)
	return boundPort != 0 && dialledPort == boundPort &&
		(canonical(dialledHost) == canonical(boundHost) || local && isWildcard(boundHost))
}

// collide reports whether two listeners would need the same socket.
func collide(a, b string) bool {
	hostA, portA := hostPort(a)
	hostB, portB := hostPort(b)
	return reaches(a, b) || portA != 0 && portA == portB && (isWildcard(hostA) || isWildcard(hostB))
}
