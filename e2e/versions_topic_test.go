//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/suite"
)

// The trials of the APIs that manage topics and their folders.

func tryCreateTopics(t *testing.T, x trial) {
	name := kafka.TopicName("")
	req := createTopicRequest(x.version, name)
	create := func() int16 { return kafka.Do[*kmsg.CreateTopicsResponse](x.proxied, req).Topics[0].ErrorCode }
	if x.version > 0 {
		req.ValidateOnly = true // The next would fail if this one created it.
		kafka.MustSucceed(t, "validate", create())
		req.ValidateOnly = false
	}
	kafka.MustSucceed(t, "create", create())
	wantEqual(t, "error of a repeat", create(), kerr.TopicAlreadyExists.Code)

	awaitPartitionCount(t, x.direct, name, 2)
	configs := kafka.Do[*kmsg.DescribeConfigsResponse](x.direct, describeConfigsRequest(4, name, "retention.ms")).Resources[0].Configs
	wantEqual(t, "retention.ms", *configs[0].Value, "86400000")
}

func createTopicRequest(version int16, name string) *kmsg.CreateTopicsRequest {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version = version
	req.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: name, NumPartitions: 2, ReplicationFactor: 1,
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new("86400000")}},
	}}
	return req
}

func awaitPartitionCount(t *testing.T, conn *kafka.Conn, topic string, want int) {
	t.Helper()
	suite.WaitFor(t, func() error {
		if got := len(kafka.Do[*kmsg.MetadataResponse](conn, kafka.MetadataRequest(9, topic)).Topics[0].Partitions); got != want {
			return fmt.Errorf("%s has %d partitions, want %d", topic, got, want)
		}
		return nil
	})
}

func tryDeleteTopics(t *testing.T, x trial) {
	name := x.cluster.NewPartition(t).Topic
	req := deleteTopicRequest(x.version, name)
	kafka.MustSucceed(t, "delete", kafka.Do[*kmsg.DeleteTopicsResponse](x.proxied, req).Topics[0].ErrorCode)
	awaitPartitionCount(t, x.direct, name, 0)
	wantEqual(t, "error of a repeat", kafka.Do[*kmsg.DeleteTopicsResponse](x.proxied, req).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition.Code)
}

func deleteTopicRequest(version int16, name string) *kmsg.DeleteTopicsRequest {
	return &kmsg.DeleteTopicsRequest{
		Version: version, TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}},
		TimeoutMillis: int32(suite.Patience.Milliseconds()),
	}
}

func tryDescribeConfigs(t *testing.T, x trial) {
	p := x.cluster.CreateTopic(t, kafka.TopicSpec{Settings: map[string]string{"retention.ms": "86400000"}})[0]
	type setting struct {
		value     string
		isDefault bool
	}
	for name, want := range map[string]setting{"retention.ms": {"86400000", false}, "cleanup.policy": {"delete", true}} {
		resource := kafka.Do[*kmsg.DescribeConfigsResponse](x.proxied, describeConfigsRequest(x.version, p.Topic, name)).Resources[0]
		kafka.MustSucceed(t, "describe", resource.ErrorCode)
		got := resource.Configs[0]
		wantEqual(t, name, setting{*got.Value, got.IsDefault || got.Source == kmsg.ConfigSourceDefaultConfig}, want)
	}
}

func describeConfigsRequest(version int16, topic string, names ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Version: version, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: names},
	}}
}

func tryDescribeLogDirs(t *testing.T, x trial) {
	p := x.cluster.NewPartition(t)
	fill(t, p, batch.None)
	dir := describeLogDir(x.proxied, x.version, p)
	kafka.MustSucceed(t, "describe", dir.ErrorCode)
	wantEqual(t, "size", dir.Topics[0].Partitions[0].Size, int64(batch.Size(p.Stored(t))))
}

func describeLogDir(conn *kafka.Conn, version int16, p *kafka.Partition) kmsg.DescribeLogDirsResponseDir {
	req := &kmsg.DescribeLogDirsRequest{Version: version, Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}}
	return kafka.Do[*kmsg.DescribeLogDirsResponse](conn, req).Dirs[0]
}

func tryAlterReplicaLogDirs(t *testing.T, x trial) {
	p := x.cluster.NewPartition(t)
	own := describeLogDir(x.direct, 1, p).Dir
	for dir, want := range map[string]int16{own: 0, own + "-missing": kerr.LogDirNotFound.Code} {
		resp := kafka.Do[*kmsg.AlterReplicaLogDirsResponse](x.proxied, moveLogRequest(x.version, p, dir))
		wantEqual(t, "error of a move to "+dir, resp.Topics[0].Partitions[0].ErrorCode, want)
	}
}

func moveLogRequest(version int16, p *kafka.Partition, dir string) *kmsg.AlterReplicaLogDirsRequest {
	return &kmsg.AlterReplicaLogDirsRequest{Version: version, Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
		{Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: p.Topic, Partitions: []int32{p.Index}}}},
	}}
}
