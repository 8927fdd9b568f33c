package exchange

import (
	"math/rand/v2"
	"slices"
	"time"

	"kproxy/codec"
	"kproxy/internal/auto"
	"kproxy/internal/metrics"
	"kproxy/internal/rules"
	"kproxy/rewrite"
)

// job is the partitions of one frame, on their way into the rewriter.
type job struct {
	dir   metrics.Direction
	parts []rewrite.Partition
	// chosen are those whose level codec auto has chosen.
	chosen []choice
}

type choice struct {
	part  int
	topic auto.Topic
}

// add appends a partition, and settles what codec auto means for it just now.
func (x *exchange) add(j *job, topic topicKey, part rewrite.Partition) {
	part.Policy.NoTranscode = x.settings.NoTranscode
	if target := &part.Policy.Target; target.Level == rules.AutoLevel {
		key := auto.Topic{Name: topic.name, ID: topic.id, Fetch: j.dir == metrics.Fetch}
		if target.Level = x.settings.Auto.Choose(key, len(part.Records), time.Now()); target.Level == 0 {
			*target = rewrite.Target{Format: target.Format}
		} else {
			part.Policy.AnyLevel = true
			j.chosen = append(j.chosen, choice{len(j.parts), key})
		}
	}
	j.parts = append(j.parts, part)
}

// observe passes on what a job has shown, to the metrics, to codec auto and to
// the estimates.
func (x *exchange) observe(j *job, out *rewrite.Output) {
	x.observeWork(j, out)
	if n := len(j.parts); n > 0 && x.shared.Estimator != nil {
		first := rand.IntN(n) // the earliest offer has the best chance
		for i := range n {
			x.shared.Estimator.Offer(j.dir, j.parts[(first+i)%n].Records)
		}
	}
}

// observeWork is observe for batches of kproxy's own making, of which no estimate is wanted.
func (x *exchange) observeWork(j *job, out *rewrite.Output) {
	x.countWork(j.dir, &out.Tally)
	if x.settings.Auto != nil {
		chosen := 0
		for _, c := range j.chosen {
			res := &out.Results[c.part]
			chosen += res.In
			// What a consumer without zstd is sent says nothing about the topic.
			if accept := j.parts[c.part].Policy.Peer.Accept; accept == nil || slices.Contains(accept, codec.Zstd) {
				x.settings.Auto.Shrank(c.topic, res.In, res.Out, time.Now())
			}
		}
		x.settings.Auto.Spent(out.Tally.CPU(), chosen)
	}
}

// cpuOf returns what codecs have spent on one partition of a job.
func cpuOf(out *rewrite.Output, part int) time.Duration {
	if out.CPU == nil {
		return 0
	}
	return out.CPU[part]
}
