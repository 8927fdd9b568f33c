//go:build e2e

package bench

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
)

// ack is what a producer was told of one record, and how soon.
type ack struct {
	partition int32
	offset    int64
	value     []byte
	took      time.Duration
}

// writers connects producers to a topic, and returns a way to have them write for a while.
type writers func(via route, partitions []*kafka.Partition) (write func(time.Duration) []ack)

// writeSide is one way to write small records to a topic of its own, and what each round cost.
type writeSide struct {
	via        route
	cluster    *kafka.Cluster
	partitions []*kafka.Partition
	write      func(time.Duration) []ack
	// checked is the offset up to which each log has been read.
	checked []int64

	// Bytes and microseconds are for one record, and the quantiles in milliseconds.
	logBytes, brokerCPU, allCPU, p50, p99, perBatch, rate series
}

func (r *run) newWriteSide(cluster *kafka.Cluster, via route, partitions int, open writers) *writeSide {
	topic := r.topic(cluster, partitions, nil)
	return &writeSide{via: via, cluster: cluster, partitions: topic, write: open(via, topic), checked: make([]int64, partitions)}
}

// writeContest runs the sides in turn. The first is kproxy's.
func (r *run) writeContest(cluster *kafka.Cluster, turn time.Duration, sides []*writeSide) {
	r.warmForSmallWrites(cluster)
	order := slices.Clone(sides)
	for round := -min(1, r.warmUp); round < r.rounds; round++ {
		for _, s := range order {
			r.takeWriteTurn(s, turn, round >= 0)
		}
		slices.Reverse(order)
	}
	r.profile(sides[0].via, func() { sides[0].write(turn) })
}

// warmForSmallWrites floods the brokers with lone records, and with merged ones.
// A paced load would take minutes to get their code compiled.
func (r *run) warmForSmallWrites(cluster *kafka.Cluster) {
	kind := fmt.Sprint("small writes to ", cluster.Addr())
	if warmed[kind] {
		return
	}
	var sides []*writeSide
	for _, via := range []route{direct(cluster, false), r.viaKproxyTo(cluster, false, merging(0))[0]} {
		sides = append(sides, r.newWriteSide(cluster, via, len(cluster.Brokers), r.rawWriters(30, flatOut)))
	}
	for range r.warmUps(kind) {
		for _, s := range sides {
			r.takeWriteTurn(s, r.pacedTurn(), false)
		}
	}
}

func (r *run) takeWriteTurn(s *writeSide, turn time.Duration, counts bool) {
	brokersBefore, proxyBefore := r.cpuOf(s)
	start := time.Now()
	acks := s.write(turn)
	elapsed := time.Since(start)
	brokers, proxy := r.cpuOf(s)
	brokers, proxy = brokers-brokersBefore, proxy-proxyBefore

	stored := r.checkAcks(s, acks)
	if !counts {
		return
	}
	var millis series
	for _, a := range acks {
		millis = append(millis, a.took.Seconds()*1e3)
	}
	n := float64(len(acks))
	s.logBytes = append(s.logBytes, float64(batch.Size(stored))/n)
	s.brokerCPU = append(s.brokerCPU, brokers.Seconds()*1e6/n)
	s.allCPU = append(s.allCPU, (brokers+proxy).Seconds()*1e6/n)
	s.p50, s.p99 = append(s.p50, millis.median()), append(s.p99, millis.quantile(0.99))
	s.perBatch = append(s.perBatch, n/float64(len(stored)))
	s.rate = append(s.rate, n/elapsed.Seconds())
}

func (r *run) cpuOf(s *writeSide) (brokers, proxy time.Duration) {
	for _, b := range s.cluster.Brokers {
		brokers += b.Process().CPU(r)
	}
	if s.via.proxy != nil {
		proxy = s.via.proxy.CPU(r)
	}
	return brokers, proxy
}

// checkAcks returns what the logs have gained, which must be the acknowledged records, each at its offset.
func (r *run) checkAcks(s *writeSide, acks []ack) (stored []batch.Batch) {
	type place struct {
		partition int32
		offset    int64
	}
	values := map[place][]byte{}
	for i, p := range s.partitions {
		leader := kafka.Dial(r, p.Leader().Addr)
		gained := leader.ReadLogFrom(namedFetchVersion, p, s.checked[i])
		leader.Close()
		for _, record := range batch.Records(gained) {
			values[place{p.Index, record.Offset}], s.checked[i] = record.Value, record.Offset+1
		}
		stored = append(stored, gained...)
	}
	if len(acks) == 0 || len(values) != len(acks) {
		r.Fatalf("%d records were acknowledged, and %d stored", len(acks), len(values))
	}
	for _, a := range acks {
		at := place{a.partition, a.offset}
		if !bytes.Equal(values[at], a.value) {
			r.Fatalf("%+v was acknowledged for %q, but holds %q or was acknowledged before", at, a.value, values[at])
		}
		delete(values, at)
	}
	return stored
}
