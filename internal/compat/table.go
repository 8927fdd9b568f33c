package compat

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

// api is what kproxy does about the versions of one API.
type api struct {
	// newest, if not zero, is the last version that kproxy can relay. It is set
	// where kproxy must read every version, because of records or addresses.
	newest int16
	// kafka4 is the first version that Kafka 4.0 serves (KIP-896). Older requests
	// are raised to exactly this: each further step changes some behaviour, and
	// turns off a broker's own mapping of errors for old clients.
	kafka4 int16
	// raise fits an old request to kafka4, where more than the layout differs.
	raise translation
	// lower is for brokers of the 0.10 releases.
	lower lowering
	// selfThrottling is the first version whose clients wait out a throttle (KIP-219).
	selfThrottling int16
}

// lowering serves current clients on a broker whose last version is in brokers.
type lowering struct {
	brokers Range
	// upTo is the last version that is lowered; zero means that none is.
	upTo int16
	// offered is the last that is advertised. It stops short of the versions from
	// which kafka-python would guess a newer release, and all of its APIs.
	offered int16
	fit     translation
}

// A translation edits a request, which still has the client's version, to suit
// another. It returns what edits the reply, or nil if that needs nothing.
type translation func(req kmsg.Request, to int16) func(kmsg.Response)

// The records of Produce and Fetch are not this package's business, so those
// two have no translation here.
var table = map[kmsg.Key]api{
	kmsg.Produce: {newest: 13, kafka4: ProduceV2Format, selfThrottling: 6,
		lower: lowering{brokers: Range{2, 2}, upTo: 12, offered: ProduceZstd}},
	kmsg.Fetch: {newest: 18, kafka4: FetchV2Format, selfThrottling: 8,
		lower: lowering{brokers: Range{2, 3}, upTo: 12, offered: 6}},
	kmsg.ListOffsets: {kafka4: 1, selfThrottling: 3, raise: typed(raiseListOffsets),
		lower: lowering{brokers: Range{0, 1}, upTo: 2, offered: 2, fit: typed(lowerListOffsets)}},
	kmsg.OffsetForLeaderEpoch: {kafka4: 2, selfThrottling: 2},

	kmsg.OffsetCommit: {kafka4: 2, selfThrottling: 4},
	kmsg.OffsetFetch:  {kafka4: 1, selfThrottling: 4, raise: typed(raiseOffsetFetch)},
	kmsg.JoinGroup: {kafka4: 2, selfThrottling: 3, raise: typed(raiseJoinGroup),
		lower: lowering{brokers: Range{0, 1}, upTo: 2, offered: 2}},
	kmsg.WriteTxnMarkers: {kafka4: 1},

	// CreateTopics is never lowered to v0, which would create what was only to be validated.
	kmsg.CreateTopics: {kafka4: 2, selfThrottling: 3, lower: lowering{brokers: Range{1, 1}, upTo: 2, offered: 2}},
	kmsg.DeleteTopics: {kafka4: 1, selfThrottling: 2, lower: lowering{brokers: Range{0, 0}, upTo: 1, offered: 1}},

	kmsg.DescribeACLs:            {kafka4: 1, selfThrottling: 1},
	kmsg.CreateACLs:              {kafka4: 1, selfThrottling: 1},
	kmsg.DeleteACLs:              {kafka4: 1, selfThrottling: 1},
	kmsg.DescribeConfigs:         {kafka4: 1, selfThrottling: 2, raise: typed(raiseDescribeConfigs)},
	kmsg.AlterReplicaLogDirs:     {kafka4: 1, selfThrottling: 1},
	kmsg.DescribeLogDirs:         {kafka4: 1, selfThrottling: 1},
	kmsg.CreateDelegationToken:   {kafka4: 1, selfThrottling: 1},
	kmsg.RenewDelegationToken:    {kafka4: 1, selfThrottling: 1},
	kmsg.ExpireDelegationToken:   {kafka4: 1, selfThrottling: 1},
	kmsg.DescribeDelegationToken: {kafka4: 1, selfThrottling: 1},

	kmsg.Metadata:         {newest: 13},
	kmsg.FindCoordinator:  {newest: 6},
	kmsg.ApiVersions:      {newest: 5},
	kmsg.DescribeCluster:  {newest: 2},
	kmsg.ShareFetch:       {newest: 2},
	kmsg.ShareAcknowledge: {newest: 2},
}

// typed lets a translation name its own request and reply types.
func typed[Req kmsg.Request, Resp kmsg.Response](f func(Req, int16) func(Resp)) translation {
	return func(req kmsg.Request, to int16) func(kmsg.Response) {
		fit := f(req.(Req), to)
		if fit == nil {
			return nil
		}
		return func(resp kmsg.Response) { fit(resp.(Resp)) }
	}
}

// Newest returns the last version of an API that kproxy can relay, or false if
// it relays them all.
func Newest(key kmsg.Key) (int16, bool) {
	newest := table[key].newest
	return newest, newest > 0
}

// FirstOnKafka4 returns the first version of an API that Kafka 4.0 serves.
func FirstOnKafka4(key kmsg.Key) int16 { return table[key].kafka4 }

// MayTranslate reports whether some broker would need this version translated.
func MayTranslate(key kmsg.Key, version int16) bool {
	a := table[key]
	return 0 <= version && version < a.kafka4 || version > a.lower.brokers.Min && version <= a.lower.upTo
}
