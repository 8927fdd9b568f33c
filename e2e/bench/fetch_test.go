//go:build e2e

package bench

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

// consumer reads a backlog, 1 MiB of each partition at a time.
type consumer struct {
	*backlog
	version int16
	codec   batch.Codec
}

func (c consumer) format() batch.Format {
	if c.version <= oldFetchVersion {
		return batch.V1
	}
	return batch.V2
}

func (c consumer) request(at cursor, id int) []byte {
	req := kafka.FetchRequest(c.version, c.partitions[0], at.at[0])
	req.MaxBytes = 50 * mib // as Java's
	asked := &req.Topics[0].Partitions
	next := (*asked)[0]
	*asked = nil
	for _, j := range c.withRoom(at) {
		next.Partition, next.FetchOffset = c.partitions[j].Index, at.at[j]
		*asked = append(*asked, next)
	}
	return formatter.AppendRequest(nil, req, int32(id))
}

// pump keeps one request in flight for each cursor, until more refuses it. A
// cursor moves as a consumer does, by what was delivered, so work that was
// thrown away earns nothing.
func (c consumer) pump(conn *conn, cursors []cursor, more func(*cursor) bool) (done work, err error) {
	awaited := make(chan int, len(cursors))
	ask := func(id int) error {
		awaited <- id
		return conn.send(c.request(cursors[id], id))
	}
	for id := range cursors {
		if err := ask(id); err != nil {
			return done, err
		}
	}
	for len(awaited) > 0 {
		id, resp := <-awaited, &kmsg.FetchResponse{Version: c.version}
		if err := conn.receive(int32(id), resp); err != nil {
			return done, err
		}
		got, err := c.advance(cursors[id], resp)
		if err == nil && more(&cursors[id]) {
			err = ask(id)
		}
		if err != nil {
			return done, err
		}
		done.add(got)
	}
	return done, nil
}

// advance moves a cursor past a reply's whole batches, of which it checks the headers.
func (c consumer) advance(at cursor, resp *kmsg.FetchResponse) (got work, err error) {
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return got, err
	}
	for _, answer := range resp.Topics[0].Partitions {
		if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
			return got, err
		}
		next := &at.at[answer.Partition]
		for data := answer.RecordBatches; len(data) >= 12; {
			size := 12 + int(be.Uint32(data[8:]))
			if size > len(data) {
				break
			}
			format, codec, last := batch.Format(data[16]), batch.Codec(data[17]&7), int64(be.Uint64(data))
			if last > *next && (format == batch.V2 || codec == batch.None) { // a v1 wrapper shows only its last offset
				return got, fmt.Errorf("offsets jump from %d to %d", *next, last)
			}
			if format == batch.V2 {
				codec, last = batch.Codec(data[22]&7), last+int64(be.Uint32(data[23:]))
			}
			if format != c.format() || codec != c.codec {
				return got, fmt.Errorf("got %v %v, want %v %v", format, codec, c.format(), c.codec)
			}
			if last >= *next {
				got.add(work{records: last + 1 - *next, delivered: float64(size)})
				*next = last + 1
			}
			data = data[size:]
		}
	}
	if got.records == 0 {
		return got, errors.New("a fetch delivered nothing")
	}
	got.raw = float64(got.records) * c.lapRaw / c.lapRecords
	return got, nil
}

// reading returns a side in which each connection runs a job.
func (r *run) reading(via route, c consumer, connections int, job func(i int, conn *conn) (work, error)) *side {
	conns := r.dial(via, connections, c.partitions[0].Topic)
	return &side{
		via:  via,
		turn: func() work { return r.together(conns, job) },
		verify: func(work) { // of the turn's last reply, since to fetch again would wake kproxy's cache
			resp := &kmsg.FetchResponse{Version: c.version}
			r.check(conns[0].decode(resp))
			fullest := slices.MaxFunc(resp.Topics[0].Partitions, func(a, b kmsg.FetchResponseTopicPartition) int { return len(a.RecordBatches) - len(b.RecordBatches) })
			r.wantBatch(kafka.Batches(r, fullest), c.format(), c.codec)
		},
	}
}

// rereading reads the stretch round and round for a turn. It is only for
// traffic that nothing rewrites, which no cache can help.
func (r *run) rereading(via route, c consumer, connections int) *side {
	return r.reading(via, c, connections, func(_ int, conn *conn) (work, error) {
		end := time.Now().Add(r.turn)
		cursors := make([]cursor, inFlight)
		for k := range cursors {
			cursors[k] = c.share(k, inFlight)
		}
		return c.pump(conn, cursors, func(at *cursor) bool {
			if len(c.withRoom(*at)) < len(c.partitions) {
				*at = c.share(0, 1)
			}
			return time.Now().Before(end)
		})
	})
}

// readingOnce has each of the groups read the stretch once, shared among its
// members. A turn lasts as long as that takes.
func (r *run) readingOnce(via route, c consumer, groups, members int) *side {
	return r.reading(via, c, groups*members, func(i int, conn *conn) (work, error) {
		cursors := make([]cursor, inFlight)
		for k := range cursors {
			cursors[k] = c.share(i%members*inFlight+k, members*inFlight)
		}
		done, err := c.pump(conn, cursors, func(at *cursor) bool { return len(c.withRoom(*at)) > 0 })
		done.raw /= float64(groups) // The same batches count once.
		return done, err
	})
}
