// Package demo runs the real proxy between generated traffic and an in-memory
// cluster, checks every record that comes back, and reports what was saved.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kfake"

	"kproxy/codec"
	"kproxy/metrics"
	"kproxy/proxy"
	"kproxy/rewrite"
)

const (
	brokers         = 3
	recordsPerRound = 400
	roundInterval   = 100 * time.Millisecond
	// maxRounds bounds what the cluster holds in memory; a long demo slows down instead.
	maxRounds = 300
	// patience is how long a round may take before its records count as lost.
	patience = 8 * time.Second
)

// A stream is one producer, its topic, and the codec that kproxy stores it in.
type stream struct {
	sent, stored codec.Codec
	// old clients speak Kafka 0.8: version 0 of every request, and format v0.
	old bool
	// singly sends one record a batch. Those are stored as they are, and kproxy
	// compresses them to zstd on the way out, after merging them as merge says.
	singly bool
	merge  rewrite.Merge
}

var streams = []stream{
	{sent: codec.None, stored: codec.Gzip},
	{sent: codec.None, stored: codec.Snappy},
	{sent: codec.None, stored: codec.LZ4},
	{sent: codec.None, stored: codec.Zstd},
	{sent: codec.Gzip, stored: codec.Zstd},
	{sent: codec.Snappy, stored: codec.Zstd},
	{sent: codec.LZ4, stored: codec.Zstd},
	{sent: codec.Zstd, stored: codec.Zstd},
	{sent: codec.None, stored: codec.Zstd, old: true},
	{singly: true, merge: rewrite.MergeNone},
	{singly: true, merge: rewrite.MergeAll},
}

func (s stream) topic() string {
	switch {
	case s.old:
		return "old-client"
	case s.singly:
		return fmt.Sprintf("merge-%s", s.merge)
	default:
		return fmt.Sprintf("%s-to-%s", s.sent, s.stored)
	}
}

func (s stream) rule() proxy.Rule {
	rule := proxy.Rule{Topics: []string{s.topic()}, Produce: &rewrite.Target{Recompress: true, Codec: s.stored}}
	if s.old {
		rule.Fetch = &proxy.FetchRule{Accept: []codec.Codec{codec.None}}
	}
	if s.singly {
		rule.Fetch = &proxy.FetchRule{Target: rewrite.Target{Recompress: true, Codec: codec.Zstd, Merge: s.merge}}
	}
	return rule
}

// Run sends traffic for about duration and writes a report to out. It fails if
// any record does not come back as it was sent.
func Run(ctx context.Context, out io.Writer, duration time.Duration) error {
	cluster, err := newCluster()
	if err != nil {
		return fmt.Errorf("starting the embedded cluster: %w", err)
	}
	defer cluster.Close()

	if _, err := fmt.Fprintf(out, introduction, brokers, duration); err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	records, err := relay(ctx, cluster.ListenAddrs(), registry, duration)
	if err != nil {
		return err
	}
	families, err := registry.Gather()
	if err != nil {
		return fmt.Errorf("reading the metrics: %w", err)
	}
	_, err = io.WriteString(out, report(families, records))
	return err
}

func newCluster() (*kfake.Cluster, error) {
	var topics []string
	for _, s := range streams {
		topics = append(topics, s.topic())
	}
	return kfake.NewCluster(kfake.NumBrokers(brokers), kfake.SeedTopics(1, topics...))
}

// relay runs a proxy for as long as the traffic lasts, so that its metrics are
// final on return. It returns the number of records in each stream.
func relay(ctx context.Context, bootstrap []string, registry prometheus.Registerer, duration time.Duration) (int, error) {
	opts := proxy.Options{
		Bootstrap: bootstrap,
		Listen:    "127.0.0.1:0",
		Logger:    slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		Metrics:   metrics.New(registry, metrics.Options{MaxTopics: len(streams), Version: "demo"}),
	}
	for _, s := range streams {
		opts.Rules = append(opts.Rules, s.rule())
	}
	p, err := proxy.Start(opts)
	if err != nil {
		return 0, fmt.Errorf("starting the proxy: %w", err)
	}
	records, err := sendTraffic(ctx, p.Addr().String(), duration)

	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	// All that can be left to cut is a consumer's last, empty poll.
	if stopErr := p.Shutdown(ctx); !errors.Is(stopErr, context.DeadlineExceeded) {
		err = errors.Join(err, stopErr)
	}
	return records, err
}

// sendTraffic gives every stream the same records, so that their sizes compare.
func sendTraffic(ctx context.Context, address string, duration time.Duration) (records int, err error) {
	var clients []client
	defer func() {
		for _, c := range clients {
			err = errors.Join(err, c.close())
		}
	}()
	for _, s := range streams {
		c, err := connect(ctx, address, s)
		if err != nil {
			return 0, fmt.Errorf("topic %s: %w", s.topic(), err)
		}
		clients = append(clients, c)
	}

	source := newGenerator()
	pace := time.NewTicker(max(roundInterval, duration/maxRounds))
	defer pace.Stop()
	for end := time.Now().Add(duration); records == 0 || time.Now().Before(end); <-pace.C {
		sent := source.next(recordsPerRound)
		for i, c := range clients {
			if err := roundTrip(ctx, c, sent); err != nil {
				return 0, fmt.Errorf("topic %s: %w", streams[i].topic(), err)
			}
		}
		records += len(sent)
	}
	return records, nil
}
