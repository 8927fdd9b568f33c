package crowd

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"kproxy/e2e/internal/kafka"
)

// Consumers read a filled log round and round, each from a place of its own.
// They check every batch's CRC and offsets, and the records of one in sixteen.
type Consumers struct {
	Count int
	// Version is NewFetch or OldFetch.
	Version    int16
	FetchBytes int
	Pace       Pace
	// WarmUp is how much each reads at full speed first, to earn the largest replies that kproxy gives.
	WarmUp int
	// Bytes is how much each reads before it ends. The default is no end.
	Bytes int
}

// Start returns once all are connected and warm.
func (cs Consumers) Start(t testing.TB, route Route, log *Log) *Crowd {
	t.Helper()
	return start(t, cs.Count, func(m *member) error {
		c, err := route.open(m.ctx, log.Topic)
		if err != nil {
			return err
		}
		perBatch := int64(len(log.values))
		r := reader{
			conn: c, log: log, version: cs.Version, fetchBytes: cs.FetchBytes,
			at:        log.end / perBatch * int64(m.index) / int64(cs.Count) * perBatch,
			delivered: func(n int64) { m.progress.Add(n) },
		}
		if cs.Pace != 0 {
			// Otherwise the kernel would take whole replies on the consumer's behalf.
			if err := c.tcp.SetReadBuffer(256 << 10); err != nil {
				return err
			}
		}
		fetch := func() error {
			r.at %= log.end
			// A reply from near the end would be short.
			if cs.Pace != 0 && log.size(log.end-r.at) < int64(cs.FetchBytes) {
				r.at = 0
			}
			return r.fetch()
		}
		for m.progress.Load() < int64(cs.WarmUp) {
			if err := fetch(); err != nil {
				return err
			}
		}
		m.progress.Store(0)
		if cs.Pace != 0 {
			c.in = bufio.NewReader(&slowReader{from: c.Conn, member: m, pace: cs.Pace})
		}
		for m.ready(); ; {
			if err := fetch(); err != nil || !m.more() || cs.Bytes > 0 && m.progress.Load() >= int64(cs.Bytes) {
				return err
			}
		}
	})
}

type slowReader struct {
	from   io.Reader
	member *member
	pace   Pace
	// unpaid is what has been read since the last pause.
	unpaid int
}

func (s *slowReader) Read(p []byte) (int, error) {
	if s.member.more() {
		if s.unpaid >= s.pace.step() {
			s.member.pause(s.unpaid, s.pace)
			s.unpaid = 0
		}
		if s.pace != Stopped {
			p = p[:min(len(p), s.pace.step())]
		}
	}
	n, err := s.from.Read(p)
	s.unpaid += n
	return n, err
}

// reader takes replies batch by batch: a crowd's whole replies would fill the machine.
type reader struct {
	*conn
	log        *Log
	version    int16
	fetchBytes int
	at         int64
	batches    int
	delivered  func(bytes int64)
}

// fetch reads one reply, which must have records.
func (r *reader) fetch() error {
	req := kafka.FetchRequest(r.version, r.log.Partition, r.at)
	req.MaxBytes, req.Topics[0].Partitions[0].PartitionMaxBytes = int32(r.fetchBytes), int32(r.fetchBytes)
	if _, err := r.Write(r.route.encode(req)); err != nil {
		return err
	}
	left, tail, err := r.head()
	if err != nil {
		return err
	}
	const prefix, compareEvery = 12, 16
	from := r.at
	for left >= prefix {
		start, err := r.in.Peek(prefix)
		if err != nil {
			return err
		}
		size := prefix + int(be.Uint32(start[8:]))
		if size > left {
			break // The broker cuts the last batch short.
		}
		r.buf = slices.Grow(r.buf[:0], size)[:size]
		if _, err := io.ReadFull(r.in, r.buf); err != nil {
			return err
		}
		next, err := r.log.check(r.buf, r.at)
		if err == nil && r.batches%compareEvery == 0 {
			err = r.log.compare(r.buf, r.at)
		}
		if err != nil {
			// Not wrapped: a decoder's EOF is not the connection's.
			return errors.New(r.log.Topic + ": " + err.Error())
		}
		r.delivered(r.log.size(next - r.at))
		r.at, r.batches, left = next, r.batches+1, left-size
	}
	if r.at == from {
		return fmt.Errorf("%s: no whole batch at offset %d", r.log.Topic, from)
	}
	_, err = r.in.Discard(left + tail)
	return err
}

// head reads a reply for one partition up to its records. It returns their size, and that of what follows.
func (r *reader) head() (records, tail int, err error) {
	// These count from the frame's size.
	errorAt, recordsSizeAt := 41, 72
	if r.version == OldFetch {
		errorAt = 26 + len(r.log.Topic)
		recordsSizeAt = errorAt + 10
	}
	start, err := r.in.Peek(4)
	if err != nil {
		return 0, 0, err
	}
	size := 4 + int(be.Uint32(start))
	if size < recordsSizeAt+4 {
		return 0, 0, fmt.Errorf("a Fetch reply of %d bytes lacks its partition", size)
	}
	head, err := r.in.Peek(recordsSizeAt + 4)
	if err != nil {
		return 0, 0, err
	}
	if err := kerr.ErrorForCode(int16(be.Uint16(head[errorAt:]))); err != nil {
		return 0, 0, err
	}
	records, width := int(be.Uint32(head[recordsSizeAt:])), 4
	if r.version != OldFetch {
		compact, n := binary.Uvarint(head[recordsSizeAt:])
		records, width = max(int(compact)-1, 0), n
	}
	read, err := r.in.Discard(recordsSizeAt + width)
	return records, size - read - records, err
}
