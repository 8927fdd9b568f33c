package proxy

import (
	"fmt"
	"strconv"
	"strings"

	"kproxy/internal/address"
)

func (r *router) hostFor(node int32) string {
	return strings.Replace(r.HostTemplate, address.IDMark, strconv.Itoa(int(node)), 1)
}

// nodeNamed is the inverse of hostFor.
func (r *router) nodeNamed(serverName string) (int32, bool) {
	before, after, _ := strings.Cut(strings.ToLower(strings.TrimSuffix(r.HostTemplate, ".")), address.IDMark)
	digits, hasPrefix := strings.CutPrefix(strings.ToLower(serverName), before)
	digits, hasSuffix := strings.CutSuffix(digits, after)
	node, err := strconv.ParseUint(digits, 10, 31)
	return int32(node), hasPrefix && hasSuffix && err == nil
}

// targetsNamed returns the broker that a client's host name stands for. Any
// other name is a bootstrap. No address that a client gives is ever dialled.
func (r *router) targetsNamed(serverName string) ([]string, error) {
	node, ok := r.nodeNamed(serverName)
	if r.Mode != SNI || !ok {
		return r.bootstrap, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if rt := r.nodes[node]; rt != nil {
		return []string{rt.upstream}, nil
	}
	// Another broker must not pose as this one.
	r.proxy.dialer.ReportLost()
	return nil, fmt.Errorf("%w: node %d is not known yet; upstream.brokers makes it known from the start", errNoRoute, node)
}
