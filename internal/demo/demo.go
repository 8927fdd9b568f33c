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

	"kproxy/metrics"
	"kproxy/proxy"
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
