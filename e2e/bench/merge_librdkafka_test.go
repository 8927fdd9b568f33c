//go:build e2e

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// librdkafkaWriter is one real producer with linger.ms=0, which writes rate records a second to partition 0.
func (r *run) librdkafkaWriter(rate float64) writers {
	return func(via route, partitions []*kafka.Partition) func(time.Duration) []ack {
		cmd := tools.Python(r, []string{"confluent-kafka==2.3.0"}, "../drivers/python/paced.py", via.addr.String(), partitions[0].Topic, fmt.Sprint(rate))
		stdin, err := cmd.StdinPipe()
		r.check(err)
		stdout, childStdout, err := os.Pipe()
		r.check(err)
		defer childStdout.Close()
		r.Cleanup(func() { stdout.Close() })
		cmd.Stdout = childStdout
		proc.Start(r, "librdkafka producer", cmd)

		requests, replies, next := json.NewEncoder(stdin), json.NewDecoder(stdout), 0
		return func(length time.Duration) (acks []ack) {
			values := make([][]byte, int(rate*length.Seconds()))
			for i := range values {
				values[i] = r.data.Values[next%len(r.data.Values)]
				next++
			}
			var delivered []struct{ Offset, Nanos int64 }
			r.check(stdout.SetReadDeadline(time.Now().Add(length + suite.Patience)))
			r.check(requests.Encode(values))
			r.check(replies.Decode(&delivered))
			for i, d := range delivered {
				acks = append(acks, ack{offset: d.Offset, value: values[i], took: time.Duration(d.Nanos)})
			}
			return acks
		}
	}
}
