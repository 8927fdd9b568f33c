// Package sample reads a bounded share of a topic's batches, byte for byte as
// they are stored, from a live cluster or from segment files. It only reads.
package sample

import (
	"context"
	"errors"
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

// ErrEmpty means that a topic holds nothing to sample.
var ErrEmpty = errors.New("the topic is empty")

// topicName has the characters that Kafka allows in one.
var topicName = regexp.MustCompile(`^[\w.-]{1,249}$`)

// A Source is a topic that has yet to be read.
type Source struct {
	// Name is the topic's, or a file's path if that does not tell the topic.
	Name string
	// IsTopic reports whether Name is a valid name for a topic.
	IsTopic bool
	// Bytes is the size of its logs, replicas aside, or zero if that is not known.
	Bytes int64
	// Read takes at most limit bytes, and one batch more. Without an error,
	// there is at least one run. Several sources may be read at once.
	Read func(ctx context.Context, limit int) (Sample, error)
}

// A Sample is what was read of one topic.
type Sample struct {
	Runs []Run
	// Logs are the whole topic, which the runs stand for.
	Logs        []Log
	Compression Compression
	// Notes tell what was in the way, such as a cut file or a broker that is down.
	Notes []string
	// Flawed is true if any of that was a fault, and not just the limit.
	Flawed bool
}

// A Log is the extent of one partition, or of one file.
type Log struct {
	// Bytes is the size of one replica, or zero if only Offsets tell it.
	Bytes int64
	// The rest is zero for a file.
	Replicas int
	Offsets  int64
	// OffsetsPerSecond is the mean over RateWindow, by the records' timestamps.
	OffsetsPerSecond float64
}

// Compression is a topic's compression.type, or why that is not known.
type Compression struct {
	Type string
	Err  error
}

// A Run is whole batches that follow each other in one partition.
type Run struct {
	Partition int32
	Batches   []byte
}

func (s *Sample) notef(format string, args ...any) {
	s.Notes = append(s.Notes, fmt.Sprintf(format, args...))
}

func (s *Sample) flawf(format string, args ...any) {
	s.notef(format, args...)
	s.Flawed = true
}

// room returns how many bytes the next of n runs may take, or zero once the
// sample is full. What a short run does not use goes to those after it.
func (s *Sample) room(limit, n int) int {
	left := limit
	for _, r := range s.Runs {
		left -= len(r.Batches)
	}
	if left < min(limit, minRunBytes)/2 {
		return 0
	}
	return min(left, max(left/n, minRunBytes))
}
