package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"

	"kproxy/internal/analyze"
	"kproxy/internal/analyze/sample"
	"kproxy/internal/config"
	"kproxy/internal/credentials"
)

const analyzeSummary = `Usage: kproxy analyze (--upstream ADDR | --config FILE) (--topic T ... | --all-topics) [flags]
       kproxy analyze FILE.log ... [flags]

Samples live topics or a broker's segment files, ranks them by what a codec and
merging writes or fetches would save, and recommends rules. It joins no group
and commits nothing. The exit status is 0, or 1 if something could not be analysed.
An empty topic is no failure.`

// maxSampleMiB keeps a sample, and the copies made of it, within memory.
const maxSampleMiB = 256

// An analysis is what the command line asks for.
type analysis struct {
	upstream, configFile string
	topics, files        []string
	allTopics            bool
	options              analyze.Options
}

func analyzeCommand() subcommand {
	return subcommand{
		name: "analyze", aliases: []string{"analyse"},
		brief: "tell what codecs and merging would save", summary: analyzeSummary,
		examples: []example{
			{"Rank a cluster's topics by what they would save.", "analyze --upstream 127.0.0.1:9092 --all-topics"},
			{"Sample two topics, with the TLS and login of a file, for a script.", "analyze --config kproxy.yaml --topic orders --topic clicks --json"},
			{"Read a broker's segment files, with no connection.", "analyze /var/lib/kafka/orders-0/*.log"},
		},
		operands: &completion{files: true},
		define:   defineAnalysis,
	}
}

func (a *analysis) run() error {
	if info, err := os.Stderr.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 && os.Getenv("TERM") != "dumb" {
		a.options.Terminal = os.Stderr
	}
	ctx := context.Background()
	if len(a.files) > 0 {
		return analyze.Run(ctx, os.Stdout, sample.Files(a.files), a.options)
	}

	cfg, err := a.config()
	if err != nil {
		return usageError{err}
	}
	store, err := config.LoadCredentials(cfg.OwnSecurity())
	if err != nil {
		return err
	}
	cluster, err := sample.Dial(ctx, cfg.Proxy.Bootstrap, sample.Access{Credentials: store, HasIdentities: credentials.HasIdentities(cfg.Proxy.Security)})
	if err != nil {
		return err
	}
	defer cluster.Close()
	if !a.allTopics {
		return analyze.Run(ctx, os.Stdout, cluster.Topics(ctx, a.topics), a.options)
	}
	sources, err := cluster.AllTopics(ctx)
	if err != nil {
		return err
	}
	return analyze.Run(ctx, os.Stdout, sources, a.options)
}

func defineAnalysis(set *flag.FlagSet) validator {
	var a analysis
	set.StringVar(&a.upstream, "upstream", "", "a broker's `ADDR`, or several with commas between them")
	set.StringVar(&a.configFile, "config", "", "take the brokers, TLS and login from this YAML `FILE`")
	set.Func("topic", "sample topic `T`; repeat the flag for more", func(name string) error {
		a.topics = append(a.topics, name)
		return nil
	})
	set.BoolVar(&a.allTopics, "all-topics", false, "sample every topic but Kafka's own")
	set.BoolVar(&a.options.Details, "details", false, "list every topic, with its tables for each codec")
	set.BoolVar(&a.options.JSON, "json", false, "print JSON instead of tables")
	set.Func("sample-mib", fmt.Sprintf("sample at most `N` MiB of each topic (default %d, or less if there are many)", analyze.DefaultSampleBytes>>20), func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < 1 || n > maxSampleMiB {
			return fmt.Errorf("want a whole number from 1 to %d", maxSampleMiB)
		}
		a.options.SampleBytes = n << 20
		return nil
	})
	return func(files []string) (action, error) {
		a.files = files
		if err := a.check(); err != nil {
			return nil, misuse(set, err.Error())
		}
		return a.run, nil
	}
}

func (a *analysis) check() error {
	hasCluster, hasTopics := a.upstream != "" || a.configFile != "", len(a.topics) > 0 || a.allTopics
	switch {
	case len(a.files) > 0 && (hasCluster || hasTopics):
		return fmt.Errorf("%q would be a segment file, and those do not mix with a live cluster; each topic needs its own --topic", a.files[0])
	case len(a.files) > 0:
		return nil
	case !hasCluster:
		return errors.New("give --upstream ADDR, --config FILE, or segment files")
	case a.upstream != "" && a.configFile != "":
		return errors.New("--config does not mix with --upstream")
	case !hasTopics:
		return errors.New("give --topic T or --all-topics")
	case len(a.topics) > 0 && a.allTopics:
		return errors.New("--all-topics does not mix with --topic")
	}
	return nil
}

// config reads --upstream as run does, to take and refuse the same spellings.
func (a *analysis) config() (*config.Config, error) {
	if a.configFile != "" {
		return config.Load(a.configFile)
	}
	set := flag.NewFlagSet("", flag.ContinueOnError)
	flags := config.NewFlags(set)
	// Nothing listens here, so no upstream may be refused as kproxy's own address.
	if err := set.Parse([]string{"--upstream", a.upstream, "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"}); err != nil {
		return nil, err
	}
	return flags.Config()
}
