// Package sample reads a bounded share of a topic's batches, byte for byte as
// they are stored, from a live cluster or from segment files. It only reads.
package sample

import (
	"context"
	"fmt"
	"regexp"
)

const (
	// minRunBytes is the least that is taken from one partition or file. Spread
	// any thinner, a sample would understate what merging saves.
	minRunBytes = 512 << 10
	// maxBatchBytes bounds the one batch that may take a sample past its limit.
	maxBatchBytes = 100 << 20
)

// topicName has the characters that Kafka allows in one.
var topicName = regexp.MustCompile(`^[\w.-]{1,249}$`)

// A Source is a topic that has yet to be read.
type Source struct {
	// Name is the topic's, or a file's path if that does not tell the topic.
	Name string
	// IsTopic reports whether Name is a valid name for a topic.
	IsTopic bool
	// Read takes at most limit bytes, and one batch more. Without an error,
	// there is at least one run.
	Read func(ctx context.Context, limit int) (Sample, error)
}

// A Sample is what was read of one topic.
type Sample struct {
	Runs []Run
	// Notes tell what was in the way, such as a cut file or a broker that is down.
	Notes []string
}

// A Run is whole batches that follow each other in one partition.
type Run struct {
	Partition int32
	Batches   []byte
}

func (s *Sample) notef(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

// share returns how many of the bytes that are left go to the next of n runs.
// What a short run does not use thus goes to those after it.
func share(left, n int) int { return min(left, max(left/n, minRunBytes)) }
