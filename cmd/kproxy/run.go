package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"kproxy/internal/admin"
	"kproxy/internal/config"
	"kproxy/internal/handover"
	"kproxy/internal/logging"
	"kproxy/internal/memlimit"
	series "kproxy/internal/metrics"
	"kproxy/internal/reload"
	"kproxy/internal/status"
	"kproxy/metrics"
	"kproxy/proxy"
)

const runSummary = `Usage: kproxy run --upstream ADDR [flags]
       kproxy run --config FILE

Relays Kafka clients to a cluster until SIGTERM or SIGINT, then drains.
A second signal ends it at once. The file is reloaded on SIGHUP and when it changes.
On SIGUSR2 it hands its ports to the binary that is now at its path, and then drains.`

// errLogged is a failure that is already in the log, in the log's own format.
var errLogged = errors.New("see the log")

func runCommand() subcommand {
	return subcommand{
		name: "run", brief: "relay clients to a cluster", summary: runSummary,
		examples: []example{
			{"Store every batch as zstd. Clients bootstrap from 127.0.0.1:9192.", "run --upstream 127.0.0.1:9092 --produce-codec zstd"},
			{"Merge small writes before they are stored, for producers that are not idempotent.", "run --upstream 127.0.0.1:9092 --produce-codec zstd --produce-merge non_idempotent --produce-max-wait 20ms"},
			{"Merge small batches on their way to consumers.", "run --upstream 127.0.0.1:9092 --fetch-codec zstd --fetch-merge all"},
			{"Serve clients on other machines.", "run --upstream kafka-1:9092,kafka-2:9092 --listen :9192 --advertised-host kproxy-1"},
			{"Rules by topic, TLS, logins and limits need a file.", "run --config kproxy.yaml"},
		},
		define: func(set *flag.FlagSet) validator {
			file := set.String("config", "", "read the settings from this YAML `FILE`; no other flag goes with it")
			flags := config.NewFlags(set)
			return func([]string) (action, error) {
				cfg, err := runConfig(*file, flags)
				return func() error { return run(cfg) }, err
			}
		},
	}
}

func run(cfg *config.Config) error {
	signal.Ignore(syscall.SIGPIPE) // Else Go ends the process when the reader of standard error has gone.
	logs := logging.New(os.Stderr, cfg.Log)
	defer logs.Flush()
	log := logs.Unlimited()
	for _, warning := range cfg.Warnings {
		log.Warn(warning.String())
	}
	if err := serve(cfg, logs); err != nil {
		log.Error(err.Error())
		return errLogged
	}
	return nil
}

func runConfig(file string, flags *config.Flags) (*config.Config, error) {
	var cfg *config.Config
	var err error
	switch given := flags.Given(); {
	case file == "" && len(given) == 0:
		err = errors.New("kproxy run: give --upstream ADDR or --config FILE")
	case file == "":
		cfg, err = flags.Config()
	case len(given) == 0:
		cfg, err = config.Load(file)
	default:
		err = fmt.Errorf("kproxy run: --config does not mix with %s; put every setting in the file", strings.Join(given, ", "))
	}
	if err != nil {
		return nil, usageError{err}
	}
	return cfg, nil
}

func serve(cfg *config.Config, logs *logging.Log) (err error) {
	// Before anything listens, so that no signal finds a client and no handler.
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	upgrades := make(chan os.Signal, 1)
	handover.Notify(upgrades)
	self, err := handover.New()
	if err != nil {
		return fmt.Errorf("cannot take over from the old process: %w", err)
	}

	log := logs.Unlimited()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	if _, err := config.LoadCredentials(cfg.Proxy.Security); err != nil {
		return fmt.Errorf("cannot start the proxy: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	opts := cfg.Proxy
	opts.Logger, opts.Bind, opts.Brokers = logs.Limited(), self.Listen, self.Brokers(opts, cfg.Ports())
	tap := status.NewTap(registry)
	opts.Metrics = metrics.New(tap, metrics.Options{MaxTopics: cfg.MaxTopics, MaxClients: cfg.MaxClients, Zones: cfg.Zones, Version: buildVersion()})
	counts := (*series.Metrics)(opts.Metrics)
	memlimit.Start(ctx, memlimit.Options{
		Budget: opts.Limits.Memory, MaxConnections: opts.Limits.MaxConnections, Connections: counts.Connections, Log: log,
	})

	adminListener, err := self.Listen(cfg.AdminAddress)
	if err != nil {
		return fmt.Errorf("cannot start the admin server: %w", err)
	}
	adminServer := admin.New(adminListener, registry, opts.Logger)
	defer func() { err = errors.Join(err, adminServer.Close()) }()
	if cfg.Pprof {
		adminServer.ServeProfiles()
	}
	p, err := proxy.Start(opts)
	if err != nil {
		return fmt.Errorf("cannot start the proxy: %w", err)
	}
	page := status.New(status.Options{
		Version: buildVersion(), Listen: p.Addr().String(), Upstream: opts.Bootstrap, Mode: opts.Routing.Mode, Estimate: opts.Estimate,
		Metrics: registry, Tap: tap, Brokers: p.Brokers, Clients: p.Clients, Ready: adminServer.Ready,
	})
	page.SetRules(cfg.DescribeRules())
	go page.Run(ctx)
	adminServer.SetStatus(page)
	adminServer.SetClients(p.Clients)
	adminServer.SetReady(true)
	adminServer.Serve() // only now, or during a handover some probes would find kproxy not ready
	log.Info("listening", "listen", p.Addr().String(), "admin", adminServer.Addr().String(),
		"upstream", strings.Join(opts.Bootstrap, ","), "version", buildVersion(), "pid", os.Getpid())
	if err := self.Ready(log); err != nil {
		return fmt.Errorf("cannot take over from the old process: %w", err)
	}

	go reload.Run(ctx, hangUps, reload.Options{
		Running: cfg,
		Apply: func(next *config.Config) error {
			zones := counts.Zones()
			counts.SetZones(next.Zones) // first, since the rules may name new ones
			if err := p.Reload(next.Proxy); err != nil {
				counts.SetZones(zones)
				return err
			}
			logs.Set(next.Log)
			page.SetRules(next.DescribeRules())
			return nil
		},
		Loaded: counts.SetConfigLoaded,
		Log:    log,
	})

	timing, signalled := cfg.Shutdown, false
	if first := awaitEnd(signals, upgrades, log, func() error { return self.HandOver(cfg.Proxy, p.Brokers()) }); first != nil {
		signalled = true
		adminServer.SetReady(false)
		log.Info("shutting down", "signal", first.String(), "delay", timing.Delay.String(), "drain", timing.Drain.String())
	} else {
		timing.Delay = 0
		adminServer.Retire()
		log.Info("handed over to the new process; draining", "drain", timing.Drain.String())
	}
	self.Stop()
	drained := make(chan error, 1)
	go func() { drained <- drain(p, timing, log) }()
	for ; ; signalled = true {
		select {
		case err := <-drained:
			return err
		case <-signals:
			if signalled {
				return errors.New("stopped by a second signal, without draining")
			}
		}
	}
}

// awaitEnd returns the signal to stop, or nil once a new process has taken over.
func awaitEnd(signals, upgrades <-chan os.Signal, log *slog.Logger, handOver func() error) os.Signal {
	for outcomes := make(chan error); ; {
		select {
		case s := <-signals:
			return s
		case <-upgrades:
			log.Info("starting a new process to hand over to")
			go func() { outcomes <- handOver() }()
		case err := <-outcomes:
			if err == nil {
				return nil
			}
			log.Error("the handover failed, and this process carries on; see also what the new one logged", "error", err)
		}
	}
}

func drain(p *proxy.Proxy, timing config.Shutdown, log *slog.Logger) error {
	time.Sleep(timing.Delay)
	ctx, cancel := context.WithTimeout(context.Background(), timing.Drain)
	defer cancel()
	err := p.Shutdown(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		log.Warn("shutdown.drain is over; closed the remaining connections, whose clients repeat what was not answered, but not writes with acks=0")
		return nil
	}
	return err
}
