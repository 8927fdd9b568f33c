package client

import (
	"fmt"
	"os/exec"
	"testing"

	"kproxy/e2e/internal/suite"
	"kproxy/e2e/internal/tools"
)

// The clients that Kafka 4 disconnects. "As" gives the Kafka release that one is pinned to.
var (
	Java09  = oldJava("0.9.0.1")
	Java010 = oldJava("0.10.2.2")

	KafkaPythonAs09  = oldKafkaPython("0.9")
	KafkaPythonAs010 = oldKafkaPython("0.10.1")
	// KafkaPython2As010 has SCRAM, which 1.4.7 lacks.
	KafkaPython2As010 = kafkaPython2("kafka-python-2.0.2-as-0.10.1", "0.10.1")

	// PykafkaAs010 only consumes here, with no group.
	PykafkaAs010 = driven("pykafka-2.8.0-as-0.10.1", func(t testing.TB) *exec.Cmd {
		// This release has no wheel.
		requirements := []string{"--no-binary=pykafka", "pykafka==2.8.0", "python-snappy==0.7.3", "lz4==4.4.5"}
		return tools.Python(t, requirements, "drivers/python/py_kafka.py")
	})

	// KcatAs09 produces only lines of text, with no null or empty field.
	KcatAs09 = pinnedKcat("0.9.0.1")

	// Sarama123 has its defaults, which are those of Kafka 0.8.2. A group then
	// stores offsets but has no members, so each consumer reads the whole topic.
	Sarama123      = driven("sarama-1.23.1", func(t testing.TB) *exec.Cmd { return exec.Command(sarama123(t)) })
	Sarama123As010 = driven("sarama-1.23.1-as-0.10.2.0", func(t testing.TB) *exec.Cmd {
		return exec.Command(sarama123(t), "0.10.2.0")
	})
	// Sarama138As21 is old only in how it joins a group and commits.
	Sarama138As21 = driven("sarama-1.38.0-as-2.1.0", func(t testing.TB) *exec.Cmd { return exec.Command(sarama138(t), "2.1.0") })
	// Sarama138As010 has SCRAM after SaslHandshake v0, which 1.23.1 lacks.
	Sarama138As010 = driven("sarama-1.38.0-as-0.10.2.0", func(t testing.TB) *exec.Cmd { return exec.Command(sarama138(t), "0.10.2.0") })

	// LuaResty is lua-resty-kafka in nginx, by its version of Produce. It only
	// produces, with no codec and no null field, and sets timestamps itself.
	LuaResty = []Client{luaResty(0), luaResty(1), luaResty(2)}
)

var (
	sarama123 = suite.Shared(func(t testing.TB) string { return tools.GoBuild(t, "drivers/oldsarama") })
	sarama138 = suite.Shared(func(t testing.TB) string { return tools.GoBuild(t, "drivers/oldsarama", "-modfile=v1.38.mod") })
)

func oldJava(release string) Client {
	return driven("java-"+release, func(t testing.TB) *exec.Cmd {
		tools.Require(t, "javac")
		return tools.Java(t, []string{
			"org.slf4j:slf4j-simple:1.7.36",
			"com.fasterxml.jackson.core:jackson-databind:2.16.2",
			"org.apache.kafka:kafka-clients:" + release,
		}, javaLog("consumer.internals.Fetcher=debug"), "drivers/java/OldDriver.java")
	})
}

func oldKafkaPython(release string) Client {
	return driven("kafka-python-1.4.7-as-"+release, func(t testing.TB) *exec.Cmd {
		requirements := []string{"kafka-python==1.4.7", "python-snappy==0.7.3", "lz4==4.4.5", "xxhash==4.1.0"}
		return tools.Python(t, requirements, "drivers/python/kafka_python.py", release)
	})
}

func luaResty(version int) Client {
	return driven(fmt.Sprint("lua-resty-kafka-v", version), func(t testing.TB) *exec.Cmd {
		return tools.NginxLua(t, []string{"cjson", "nginx.kafka.producer"}, "drivers/lua/driver.lua", version)
	})
}
