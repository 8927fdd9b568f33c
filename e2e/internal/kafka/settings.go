package kafka

// testSettings make a broker small and quick. None changes what it accepts or serves.
var testSettings = map[string]string{
	"auto.create.topics.enable":    "false",
	"auto.leader.rebalance.enable": "false",

	// One broker must be enough for the internal topics.
	"offsets.topic.num.partitions":                     "1",
	"offsets.topic.replication.factor":                 "1",
	"transaction.state.log.num.partitions":             "1",
	"transaction.state.log.replication.factor":         "1",
	"transaction.state.log.min.isr":                    "1",
	"share.coordinator.state.topic.num.partitions":     "1",
	"share.coordinator.state.topic.replication.factor": "1",
	"share.coordinator.state.topic.min.isr":            "1",

	// Groups form, and logs are compacted and replicated, without delay.
	"group.initial.rebalance.delay.ms":         "0",
	"group.consumer.heartbeat.interval.ms":     "200",
	"group.consumer.min.heartbeat.interval.ms": "200",
	"group.share.heartbeat.interval.ms":        "200",
	"group.share.min.heartbeat.interval.ms":    "200",
	"log.cleaner.backoff.ms":                   "200",
	"replica.fetch.backoff.ms":                 "100",

	// A busy machine must not get a broker fenced, or make it give up on a controller that is starting.
	"initial.broker.registration.timeout.ms": "240000",
	"broker.session.timeout.ms":              "60000",
	"broker.heartbeat.interval.ms":           "500",

	"log.cleaner.dedupe.buffer.size": "4194304",
	"log.index.size.max.bytes":       "262144",
	"num.network.threads":            "2",
	"num.io.threads":                 "2",
}
