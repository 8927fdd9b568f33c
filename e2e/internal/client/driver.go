package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/kafka"
	"kproxy/e2e/internal/proc"
	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// The clients that run in a driver. Paths are relative to e2e/, where tests run.
var (
	Java = driven("java", func(t testing.TB) *exec.Cmd {
		tools.Require(t, "javac")
		return kafka.Latest.Java(t, javaLog("FetchSessionHandler=info"), "-Djdk.net.hosts.file=drivers/java/hosts", "drivers/java/Driver.java")
	})
	// Librdkafka is 2.3.0, which compresses only if Produce v0 is advertised.
	Librdkafka = librdkafka("librdkafka", "2.3.0")
	// Librdkafka261 is the first whose SCRAM Kafka 4 accepts.
	Librdkafka261 = librdkafka("librdkafka-2.6.1", "2.6.1")
	// Librdkafka150 only consumes here, with no group. It takes every compressed batch for committed.
	Librdkafka150 = driven("librdkafka-1.5.0", func(t testing.TB) *exec.Cmd {
		library := tools.WheelLibrary(t, "confluent-kafka==1.5.0", "3.8", "confluent_kafka.libs/librdkafka-*")
		return tools.Python(t, nil, "drivers/python/old_librdkafka.py", library)
	})
	// KafkaPython has no idempotence or transactions.
	KafkaPython = kafkaPython2("kafka-python")
	// KafkaJS produces with no codec here. Like the library itself, it needs a group to consume.
	KafkaJS = driven("kafkajs", func(t testing.TB) *exec.Cmd {
		return tools.Node(t, []string{"kafkajs@2.2.4"}, "drivers/kafkajs/driver.js")
	})
	// Sarama has no idempotence, transactions or groups here.
	Sarama = driven("sarama", goDriver("drivers/sarama"))
	// KafkaGo has no idempotence, transactions or groups here. It reads an empty field as null.
	KafkaGo = driven("kafka-go", goDriver("drivers/kafkago"))
)

func goDriver(dir string) func(testing.TB) *exec.Cmd {
	binary := suite.Shared(func(t testing.TB) string { return tools.GoBuild(t, dir) })
	return func(t testing.TB) *exec.Cmd { return exec.Command(binary(t)) }
}

func librdkafka(name, release string) Client {
	return driven(name, func(t testing.TB) *exec.Cmd {
		return tools.Python(t, []string{"confluent-kafka==" + release}, "drivers/python/librdkafka.py")
	})
}

func kafkaPython2(name string, args ...string) Client {
	return driven(name, func(t testing.TB) *exec.Cmd {
		requirements := []string{"kafka-python==2.0.2", "python-snappy==0.7.3", "lz4==4.4.5", "zstandard==0.26.0"}
		return tools.Python(t, requirements, append([]string{"drivers/python/kafka_python.py"}, args...)...)
	})
}

// javaLog sets one class's log level. A Java consumer says only there why it retries a fetch.
func javaLog(setting string) string {
	return "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.clients." + setting
}

// A driver is a program that holds the sessions of all tests for one library,
// since starting a JVM takes longer than most tests. It reads a line of JSON
// for each request, answers it with one, and exits at the end of its input.
type driver struct {
	process  *proc.Process
	sessions atomic.Int64

	mu       sync.Mutex // held from a request to its reply
	requests *json.Encoder
	replies  *json.Decoder
	stdout   *os.File
}

type request struct {
	Session int64          `json:"session"`
	Op      op             `json:"op"`
	Config  Config         `json:"config"`
	Records []batch.Record `json:"records,omitempty"`
}

type reply struct {
	Records []batch.Record `json:"records"`
	Error   string         `json:"error"`
}

func driven(name string, command func(testing.TB) *exec.Cmd) Client {
	shared := suite.Shared(func(t testing.TB) *driver { return startDriver(t, name, command(t)) })
	return Client{Name: name, command: command, open: func(t testing.TB, kind op, config Config) session {
		t.Helper()
		return shared(t).open(kind, config)
	}}
}

// Disposable returns the client with a driver that is killed when the test
// ends, in place of closing its sessions. Some old libraries have no other way
// out of their retries.
func (c Client) Disposable(t testing.TB) Client {
	t.Helper()
	if c.command == nil {
		return c
	}
	d := startDriver(t, c.Name, c.command(t))
	c.Log = d.process.Log
	c.open = func(_ testing.TB, kind op, config Config) session {
		do := d.open(kind, config)
		return func(op op, records []batch.Record) ([]batch.Record, error) {
			if op == opClose {
				return nil, nil
			}
			return do(op, records)
		}
	}
	return c
}

func startDriver(t testing.TB, name string, cmd *exec.Cmd) *driver {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, childStdout, err := os.Pipe() // Unlike StdoutPipe's, it takes a deadline.
	if err != nil {
		t.Fatal(err)
	}
	defer childStdout.Close()
	cmd.Stdout = childStdout
	process := proc.Start(t, name+" driver", cmd)
	return &driver{process: process, requests: json.NewEncoder(stdin), replies: json.NewDecoder(stdout), stdout: stdout}
}

func (d *driver) open(kind op, config Config) session {
	id := d.sessions.Add(1)
	do := func(op op, records []batch.Record) ([]batch.Record, error) {
		return d.call(request{id, op, config, records})
	}
	if _, err := do(kind, nil); err != nil {
		// Some libraries connect at once and others later, so all report it at the first use.
		return func(op op, _ []batch.Record) ([]batch.Record, error) {
			if op == opClose {
				return nil, nil
			}
			return nil, fmt.Errorf("open: %w", err)
		}
	}
	return do
}

func (d *driver) call(req request) ([]batch.Record, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var answer reply
	// The decoder keeps its first error, so a late reply is never taken for the next.
	err := errors.Join(d.stdout.SetReadDeadline(time.Now().Add(suite.Patience)), d.requests.Encode(req), d.replies.Decode(&answer))
	if err != nil {
		return nil, fmt.Errorf("the driver is gone or stuck: %w", err)
	}
	if answer.Error != "" {
		return nil, errors.New(answer.Error)
	}
	return answer.Records, nil
}
