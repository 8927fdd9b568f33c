package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// OldKcat runs kcat as if the broker were a release from before ApiVersions,
// such as 0.9.0.1, and returns its output.
func OldKcat(t testing.TB, release string, bootstrap netip.AddrPort, input string, args ...string) (string, error) {
	t.Helper()
	stdout, _, err := runKcat(t, release, bootstrap, input, args)
	return stdout, err
}

func runKcat(t testing.TB, release string, bootstrap netip.AddrPort, input string, args []string) (stdout, stderr string, err error) {
	t.Helper()
	tools.Require(t, "kcat")
	ctx, cancel := context.WithTimeout(t.Context(), suite.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "kcat", append(kcatPin(release, bootstrap), args...)...)
	cmd.Stdin = strings.NewReader(input)
	return proc.Outputs(cmd)
}

func kcatPin(release string, bootstrap netip.AddrPort) []string {
	return []string{"-b", bootstrap.String(), "-X", "api.version.request=false", "-X", "broker.version.fallback=" + release}
}

func pinnedKcat(release string) Client {
	return Client{Name: "kcat-as-" + release, open: func(t testing.TB, kind op, config Config) session {
		t.Helper()
		if kind == opProducer {
			return kcatProducer(t, release, config)
		}
		return kcatConsumer(t, release, config)
	}}
}

func kcatProducer(t testing.TB, release string, config Config) session {
	return func(op op, records []batch.Record) ([]batch.Record, error) {
		if op != opSend {
			return nil, nil // Each send runs kcat to its end.
		}
		var input strings.Builder
		for _, r := range records {
			fmt.Fprintf(&input, "%s\t%s\n", r.Key, r.Value)
		}
		args := []string{"-P", "-vv", "-t", config.Topic, "-p", fmt.Sprint(config.Partition),
			"-K", "\t", "-z", config.Codec.String(), "-X", "client.id=" + config.ClientID, "-X", "retries=0"}
		if config.Eager {
			args = append(args, "-X", "linger.ms=0", "-X", "batch.num.messages=1")
		}
		_, log, err := runKcat(t, release, config.Bootstrap, input.String(), args)
		return kcatDeliveries(log), err
	}
}

func kcatDeliveries(log string) (delivered []batch.Record) {
	for line := range strings.Lines(log) {
		var partition, offset int64
		if _, err := fmt.Sscanf(line, "%% Message delivered to partition %d (offset %d)", &partition, &offset); err == nil {
			delivered = append(delivered, batch.Record{Offset: offset})
		}
	}
	return delivered
}

func kcatConsumer(t testing.TB, release string, config Config) session {
	t.Helper()
	tools.Require(t, "kcat")
	args := append(kcatPin(release, config.Bootstrap), "-J", "-u")
	for _, setting := range []string{
		"client.id=" + config.ClientID, "check.crcs=true", "auto.offset.reset=earliest",
		"fetch.wait.max.ms=100", "heartbeat.interval.ms=200", "session.timeout.ms=30000", "max.poll.interval.ms=30000",
		fmt.Sprint("max.partition.fetch.bytes=", cmp.Or(config.FetchBytes, 1<<20)),
	} {
		args = append(args, "-X", setting)
	}
	if config.Group == "" {
		args = append(args, "-C", "-t", config.Topic, "-p", fmt.Sprint(config.Partition), "-o", "beginning")
	} else {
		args = append(args, "-G", config.Group, config.Topic)
	}

	// Unlike a pipe, a file never blocks kcat or a poll.
	path := filepath.Join(t.TempDir(), "records")
	output, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	cmd := exec.Command("kcat", args...)
	cmd.Stdout = output
	process := proc.Start(t, "kcat", cmd)

	polled := 0
	return func(op op, _ []batch.Record) ([]batch.Record, error) {
		switch op {
		case opPoll:
			records, err := readKcatOutput(path)
			if err != nil {
				return nil, err
			}
			records, polled = records[polled:], len(records)
			return records, process.Exited()
		case opClose:
			_ = cmd.Process.Signal(syscall.SIGTERM) // It may have ended already.
			suite.WaitFor(t, func() error {
				if process.Exited() == nil {
					return errors.New("kcat is still running")
				}
				return nil
			})
		}
		return nil, nil
	}
}

// readKcatOutput returns the records that kcat has printed in full.
func readKcatOutput(path string) ([]batch.Record, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	nullable := func(text *string) []byte {
		if text == nil {
			return nil
		}
		return []byte(*text)
	}
	var records []batch.Record
	for lines := json.NewDecoder(file); ; {
		line := struct {
			Offset, TS   int64
			Key, Payload *string
		}{TS: batch.NoTimestamp}
		if err := lines.Decode(&line); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return records, nil
		} else if err != nil {
			return nil, err
		}
		records = append(records, batch.Record{Offset: line.Offset, Timestamp: line.TS, Key: nullable(line.Key), Value: nullable(line.Payload)})
	}
}
