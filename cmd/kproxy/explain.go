package main

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"slices"

	"kproxy/internal/config"
	"kproxy/proxy"
)

const explainSummary = `Usage: kproxy explain --config FILE --topic T --client-id C [--address IP]

Says which rule applies to a client's writes to a topic and to its fetches, and
why the earlier rules do not. It opens no connection.`

func explainCommand() subcommand {
	return subcommand{
		name: "explain", brief: "say which rule applies to a client and a topic", summary: explainSummary,
		examples: []example{{"See whether a rule for some clients has chosen this one.", "explain --config kproxy.yaml --topic clicks --client-id web --address 10.0.1.7"}},
		define: func(set *flag.FlagSet) validator {
			file := set.String("config", "", "the YAML `FILE` with the rules")
			topic := set.String("topic", "", "the topic's name, `T`")
			var id *string // which may be empty
			set.Func("client-id", "the client's exact client.id, `C`", func(text string) error { id = &text; return nil })
			var host netip.Addr
			set.Func("address", "the client's `IP` address; needed for rules with zones or percent", func(text string) error {
				if host.UnmarshalText([]byte(text)) != nil {
					return errors.New("expected an IP address, such as 10.0.1.7")
				}
				return nil
			})
			return func([]string) (action, error) {
				if *file == "" || *topic == "" || id == nil {
					return nil, misuse(set, "give --config, --topic and --client-id")
				}
				return func() error { return explain(*file, *topic, *id, host) }, nil
			}
		},
	}
}

func explain(file, topic, clientID string, host netip.Addr) error {
	cfg, err := config.Load(file)
	if err != nil {
		return usageError{err}
	}
	goesByAddress := func(r proxy.Rule) bool { return len(r.Zones) > 0 || r.Percent != nil }
	if i := slices.IndexFunc(cfg.Proxy.Rules, goesByAddress); i >= 0 && !host.IsValid() {
		return usagef("kproxy explain: rule %d has zones or percent, which go by the client's address; give --address IP", i+1)
	}
	fmt.Print(cfg.Explain(topic, clientID, host))
	return nil
}
