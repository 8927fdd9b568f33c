package sample

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const compressionKey = "compression.type"

// compressionType returns the setting in force, be it the topic's own or the brokers' default.
func (c *Cluster) compressionType(ctx context.Context, topic string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{compressionKey},
	}}
	resp, err := req.RequestWith(ctx, c.seed)
	if err != nil {
		return "", fmt.Errorf("the bootstrap broker: %w", briefly(err))
	}
	for _, r := range resp.Resources {
		switch err := kerr.ErrorForCode(r.ErrorCode); {
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			return "", errors.New("this client needs DescribeConfigs on the topic")
		case err != nil:
			return "", err
		}
		for _, setting := range r.Configs {
			if setting.Name == compressionKey && setting.Value != nil {
				return *setting.Value, nil
			}
		}
	}
	return "", errors.New("the broker does not tell it")
}
