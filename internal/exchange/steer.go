package exchange

import (
	"math/rand/v2"
	"time"

	"kproxy/internal/auto"
	"kproxy/internal/rules"
	"kproxy/metrics"
	"kproxy/rewrite"
)

// job is the partitions of one frame, on their way into the rewriter.
type job struct {
	dir   metrics.Direction
	parts []rewrite.Partition
	// chosen has the topic of each partition, by index, whose level codec auto chose.
	chosen map[int]auto.Topic
}

// add appends a partition, and settles what codec auto means for it just now.
func (x *exchange) add(j *job, topic string, part rewrite.Partition) {
	if target := &part.Policy.Target; target.Level == rules.AutoLevel {
		key := auto.Topic{Name: topic, Fetch: j.dir == metrics.Fetch}
		if target.Level = x.Auto.Choose(key, len(part.Records), time.Now()); target.Level == 0 {
			*target = rewrite.Target{Format: target.Format}
		} else {
			if j.chosen == nil {
				j.chosen = map[int]auto.Topic{}
			}
			j.chosen[len(j.parts)] = key
		}
	}
	j.parts = append(j.parts, part)
}

// learn passes on what a job has shown, to the metrics, to codec auto and to
// the estimates.
func (x *exchange) learn(j *job, out *rewrite.Output) {
	x.countWork(j.dir, &out.Tally)
	if x.Auto != nil {
		x.Auto.Spent(out.Tally.CPU(), len(j.chosen) > 0)
		for i, topic := range j.chosen {
			x.Auto.Shrank(topic, out.Results[i].In, out.Results[i].Out, time.Now())
		}
	}
	if len(j.parts) > 0 {
		x.Estimator.Offer(j.dir, j.parts[rand.IntN(len(j.parts))].Records)
	}
}
