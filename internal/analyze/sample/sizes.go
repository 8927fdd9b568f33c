package sample

import (
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// partitionSizes has the bytes of each partition's largest replica. One that
// lags or is down will come to that size too.
type partitionSizes map[int32]int64

func (s partitionSizes) sum() (bytes int64) {
	for _, size := range s {
		bytes += size
	}
	return bytes
}

// logSizes returns, by topic, the sizes that the brokers will tell. That takes
// Kafka 1.0 and Describe on the cluster. Offsets stand in for the rest, so no
// failure here is an error.
func (c *Cluster) logSizes(ctx context.Context) map[string]partitionSizes {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	dirs := make([][]kmsg.DescribeLogDirsResponseDir, len(c.brokers))
	var asking sync.WaitGroup
	for i, b := range c.brokers {
		asking.Go(func() {
			// Not as a leader: a broker that is slow at this may still serve fetches.
			if resp, err := kmsg.NewPtrDescribeLogDirsRequest().RequestWith(ctx, c.client.Broker(int(b.NodeID))); err == nil {
				dirs[i] = resp.Dirs
			}
		})
	}
	asking.Wait()

	sizes := map[string]partitionSizes{}
	for _, dir := range slices.Concat(dirs...) {
		for _, t := range dir.Topics {
			if sizes[t.Topic] == nil {
				sizes[t.Topic] = partitionSizes{}
			}
			for _, p := range t.Partitions {
				sizes[t.Topic][p.Partition] = max(sizes[t.Topic][p.Partition], p.Size)
			}
		}
	}
	return sizes
}
