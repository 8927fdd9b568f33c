package config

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

func parseServerName(text string) (string, error) {
	if !isHost(text) {
		return "", fmt.Errorf("%q is not a host name or an IP address; give one that the brokers' certificates hold, with no port", text)
	}
	return text, nil
}

// idMark stands for the node id in a host template.
const idMark = "{id}"

func parseHostTemplate(text string) (string, error) {
	switch host := strings.Replace(text, idMark, "1", 1); {
	case strings.Count(text, idMark) != 1:
		return "", fmt.Errorf("%q must have %s exactly once, as in b%[2]s.kafka.example.com", text, idMark)
	case numeric.MatchString(host) || net.ParseIP(host) != nil:
		return "", fmt.Errorf("%q gives an IP address, and TLS tells kproxy only of a host name", text)
	case !isHost(host) || slices.Contains(strings.Split(host, "."), ""):
		return "", fmt.Errorf("%q does not give a host name; it takes no scheme, port or final dot", text)
	}
	return text, nil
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

func isRemote(address string) bool {
	host, _ := hostPort(address)
	return !isLoopback(host)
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
