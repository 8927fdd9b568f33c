package compat

import "github.com/twmb/franz-go/pkg/kmsg"

// raiseDescribeConfigs derives v0's flag from the source that replaced it.
func raiseDescribeConfigs(*kmsg.DescribeConfigsRequest, int16) func(*kmsg.DescribeConfigsResponse) {
	return func(resp *kmsg.DescribeConfigsResponse) {
		for _, resource := range resp.Resources {
			for i := range resource.Configs {
				c := &resource.Configs[i]
				c.IsDefault = c.Source == kmsg.ConfigSourceDefaultConfig
			}
		}
	}
}
