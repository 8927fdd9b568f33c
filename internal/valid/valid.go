// Package valid holds the bounds of single settings, alike for the YAML file and
// for the Go API. An error completes a sentence that begins with the value.
package valid

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode"

	"kproxy/internal/address"
)

// Within checks that n is from least to most.
func Within(n float64, least, most int64) error {
	switch {
	case n < float64(least):
		return fmt.Errorf("is too small; the least is %d", least)
	case n > float64(most):
		return fmt.Errorf("is too large; the most is %d", most)
	}
	return nil
}

// Port checks a port that clients are sent to.
func Port(n float64) error { return Within(n, 1, address.MaxPort) }

// NodeID checks a broker's id.
func NodeID(n float64) error { return Within(n, 0, math.MaxInt32) }

// Limit checks a size, a count or a time that bounds something.
func Limit(n float64) error {
	if n < 1 {
		return errors.New("is too small; a limit must be above zero")
	}
	return nil
}

// Cores checks an amount of CPU.
func Cores(n float64) error {
	switch {
	case math.IsNaN(n):
		return errors.New("is not a number of cores")
	case n < 0:
		return errors.New("is negative")
	}
	return nil
}

// ClusterID checks only for slips in pasting one. Kafka's own are 22 characters
// of base64url, but it takes others, and other brokers have other forms.
func ClusterID(id string) error {
	if strings.ContainsFunc(id, func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune(` ,"'`, r) }) ||
		strings.HasPrefix(id, "cluster.id=") {
		return errors.New("is not one cluster id; give the id alone, such as MkU3OEVBNTcwNTJENDM2Qg")
	}
	return nil
}
