package config

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"kproxy/codec"
	"kproxy/internal/footprint"
	"kproxy/internal/logging"
	"kproxy/proxy"
	"kproxy/rewrite"
)

// minimal takes up line 1 of most test files.
const minimal = "upstream: {bootstrap: kafka:9092}\n"

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("k.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	c.Source = Source{} // so that two spellings compare equal
	return c
}

func expectEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got:\n%+v\nwant:\n%+v", got, want)
	}
}

const everyKey = `# café
upstream:
  bootstrap: [a:1, "[::1]:2"]
  cluster_id: MkU3OEVBNTcwNTJENDM2Qg
listen:
  address: 0.0.0.0:7000
routing:
  mode: ports
  advertised_host: proxy.example.com
  advertised_port: 7001
  first_port: 7100
  first_node_id: 1001
  node_ports: {70001: 7050}
admin:
  address: :7002
  pprof: true
rewrite:
  enabled: false
  translate: Always
rules:
  - topics: [logs-*]
    client_ids: ["a,b", app/*]
    produce: {codec: zstd, level: -5, format: v2}
    fetch: {codec: gzip, level: 9, format: v1, accept: [lz4, gzip]}
limits:
  memory: 1MiB
  max_frame_bytes: 2MB
  max_batch_bytes: 3000
  max_decompressed_bytes: 4Ki
  max_connections: 5
  stall_timeout: 200ms
  codec_cores: 250m
metrics:
  max_topics: 0
  max_clients: 7
  zones: {a: [10.0.0.7/20, "fd00::/64"], b: "10.1.0.1, 10.2.0.0/16"}
  estimate: off
shutdown:
  delay: 2s
  drain: 0
log:
  level: debug
  format: json
`

func TestEveryKeyReachesItsField(t *testing.T) {
	got := mustParse(t, everyKey)
	got.Warnings = nil
	expectEqual(t, got, &Config{
		Proxy: proxy.Options{
			Bootstrap: []string{"a:1", "[::1]:2"},
			ClusterID: "MkU3OEVBNTcwNTJENDM2Qg",
			Listen:    "0.0.0.0:7000",
			Routing: proxy.Routing{
				Mode: proxy.Ports, AdvertisedHost: "proxy.example.com", AdvertisedPort: 7001,
				FirstPort: 7100, FirstNodeID: 1001,
			},
			NodePorts:       map[int32]int{70001: 7050},
			RequiredOnly:    true,
			AlwaysTranslate: true,
			Rules: []proxy.Rule{{
				Topics:    []string{"logs-*"},
				ClientIDs: []string{"a,b", "app/*"},
				Produce:   &rewrite.Target{Recompress: true, Codec: codec.Zstd, Level: -5, Format: rewrite.V2},
				Fetch: &proxy.FetchRule{
					Target: rewrite.Target{Recompress: true, Codec: codec.Gzip, Level: 9, Format: rewrite.V1},
					Accept: []codec.Codec{codec.LZ4, codec.Gzip},
				},
			}},
			Limits: proxy.Limits{
				Memory: 1 << 20, MaxFrameBytes: 2e6, MaxBatchBytes: 3000, MaxDecompressedBytes: 4096,
				MaxConnections: 5, StallTimeout: 200 * time.Millisecond, CodecCores: 0.25,
			},
		},
		Zones: map[string][]netip.Prefix{
			"a": {netip.MustParsePrefix("10.0.0.0/20"), netip.MustParsePrefix("fd00::/64")},
			"b": {netip.MustParsePrefix("10.1.0.1/32"), netip.MustParsePrefix("10.2.0.0/16")},
		},
		Pprof:        true,
		MaxClients:   7,
		AdminAddress: ":7002",
		Shutdown:     Shutdown{Delay: 2 * time.Second},
		Log:          logging.Options{Level: slog.LevelDebug, JSON: true},
	})
}

func TestRuleSections(t *testing.T) {
	for text, want := range map[string]proxy.Rule{
		"produce: {codec: Auto}": {Produce: &rewrite.Target{Recompress: true, Codec: codec.Zstd, Level: proxy.AutoLevel}},
		"fetch: {merge: same_producer, min_bytes: 1Ki, max_wait: 1s}": {
			Fetch: &proxy.FetchRule{Target: rewrite.Target{Merge: rewrite.MergeSameProducer}, MinBytes: 1024, MaxWait: time.Second},
		},
		"produce: {}":                       {Produce: &rewrite.Target{}},
		"produce:":                          {Produce: &rewrite.Target{}},
		"produce: {codec: keep}":            {Produce: &rewrite.Target{}},
		"produce: {codec: none}":            {Produce: &rewrite.Target{Recompress: true}},
		"fetch: {format: keep}":             {Fetch: &proxy.FetchRule{}},
		"fetch: {accept: []}":               {Fetch: &proxy.FetchRule{Accept: []codec.Codec{}}},
		"fetch: {codec: none, accept: lz4}": {Fetch: &proxy.FetchRule{Target: rewrite.Target{Recompress: true}, Accept: []codec.Codec{codec.LZ4}}},
	} {
		t.Run(text, func(t *testing.T) {
			expectEqual(t, mustParse(t, minimal+"rules:\n- "+text).Proxy.Rules, []proxy.Rule{want})
		})
	}
}

func TestEncodings(t *testing.T) {
	utf16In := func(order binary.AppendByteOrder) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(everyKey, "\n", "\r\n"))) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	for name, text := range map[string]string{
		"BOM":                  "\ufeff" + everyKey,
		"CRLF":                 strings.ReplaceAll(everyKey, "\n", "\r\n"),
		"CR":                   strings.ReplaceAll(everyKey, "\n", "\r"),
		"UTF-16LE":             utf16In(binary.LittleEndian),
		"UTF-16BE":             utf16In(binary.BigEndian),
		"Latin-1 comment":      strings.ReplaceAll(everyKey, "é", "\xe9"),
		"no-break spaces":      strings.ReplaceAll(everyKey, " ", "\u00a0"),
		"no final newline":     strings.TrimSpace(everyKey),
		"tab before a comment": "\t" + everyKey + "\t\n",
		"document markers":     "--- " + everyKey + "---\n",
	} {
		t.Run(name, func(t *testing.T) { expectEqual(t, mustParse(t, text), mustParse(t, everyKey)) })
	}
}

func TestSpellings(t *testing.T) {
	t.Setenv("BROKERS", "a:1,b:2")
	t.Setenv("HOST", "b")
	t.Setenv("CODEC", "zstd\n")
	// The first of each group is the plain spelling.
	for template, spellings := range map[string][]string{
		"upstream:\n  bootstrap: %": {
			"[a:1, b:2]", "a:1,b:2", `" a:1 , b:2, "`, `["a:1,b:2"]`, "\n  - a:1\n  - b:2", "|\n    a:1\n    b:2",
			"${BROKERS}", "[a:1, ${HOST}:2]", `['${BROKERS}']`,
		},
		minimal + "limits: {memory: %}":               {"536870912", "512Mi", "512MiB", "512 mib", "0.5GiB", `"536870912"`, "536_870_912", "5.36870912e+08", "536870912B"},
		minimal + "limits: {max_frame_bytes: %}":      {"512000000", "512MB", "512M", "512m", "512000kB"},
		minimal + "limits: {max_connections: %}":      {"10", `"10"`, "010", "+10", "10.0"},
		minimal + "limits: {stall_timeout: %}":        {"90s", "1m30s", "1m 30s", "1.5min", "90 seconds", "90000MS"},
		minimal + "rewrite: {enabled: %}":             {"false", "False", `"false"`, "no", "OFF"},
		minimal + "rewrite: {enabled: %} ":            {"true", "yes", "On"},
		minimal + "log: {level: %}":                   {"warn", "WARNING"},
		minimal + "rules: [{produce: {codec: %}}]":    {"zstd", "ZSTD", "'Zstd'", "${CODEC}", "!!str zstd"},
		minimal + "rules: [{produce: {format: %}}]":   {"v2", "V2", "2", `"2"`},
		minimal + "rules:\n- fetch:\n    accept: %":   {"[gzip, lz4]", "GZIP,lz4"},
		minimal + "rules:\n- fetch:\n  client_ids: %": {"[a, b]", "a, b"},
		minimal + "%": {"", "limits:\nlog: {}\nrules:\nrouting: ~", "rules: []"},
		minimal + "% ": {
			"rules: [{produce: {codec: lz4, level: 3}, fetch: {codec: lz4, level: 3}}]",
			"rules: {produce: &same {codec: lz4, level: 3}, fetch: *same}",
			"x-base: &base {codec: lz4, level: 1}\nrules: [{produce: {level: 3, <<: *base}, fetch: {<<: [{level: 3}, *base]}}]",
			"rules: [{produce: &self {<<: *self, codec: &c lz4, level: 3}, fetch: {codec: *c, level: 3}}]",
		},
	} {
		want := mustParse(t, strings.Replace(template, "%", spellings[0], 1))
		for _, spelling := range spellings[1:] {
			t.Run(spelling, func(t *testing.T) { expectEqual(t, mustParse(t, strings.Replace(template, "%", spelling, 1)), want) })
		}
	}
}

func TestVariablesCannotChangeTheStructure(t *testing.T) {
	const content = "x\"}, {produce: {codec: gzip}}] # ${OTHER}\nlog: {level: debug}"
	t.Setenv("ID", content)
	c := mustParse(t, minimal+`rules: [{client_ids: [${ID}], fetch: {}}] # ${UNSET_IN_A_COMMENT}`)
	expectEqual(t, c.Proxy.Rules, []proxy.Rule{{ClientIDs: []string{content}, Fetch: &proxy.FetchRule{}}})
	expectEqual(t, c.Log, logging.Options{})
}

func TestLoadNamesAFileThatItCannotUse(t *testing.T) {
	dir := t.TempDir()
	large := filepath.Join(dir, "00000000.log")
	if err := os.WriteFile(large, make([]byte, maxFileBytes+1), 0o600); err != nil {
		t.Fatal(err)
	}
	for path, cause := range map[string]string{
		filepath.Join(dir, "absent.yaml"): "no such file or directory",
		dir:                               "is a directory",
		large:                             "the file is over 1MiB, so it is hardly a configuration",
	} {
		if _, err := Load(path); err == nil || err.Error() != path+": "+cause {
			t.Errorf("Load(%s): %v, want %s", path, err, cause)
		}
	}
}

func TestSummary(t *testing.T) {
	got, _, _ := strings.Cut(mustParse(t, everyKey).Summary(), "give the container")
	expectEqual(t, got, `  upstream  a:1, [::1]:2
  cluster   MkU3OEVBNTcwNTJENDM2Qg
  listen    0.0.0.0:7000, routing mode ports
  port      7050 for node 70001
  tls       clients off; brokers off
  principal each client's own SASL login, if it makes one
  admin     :7002
  rule 1    topics ["logs-*"], clients ["a,b" "app/*"], produce as zstd level -5 in format v2, fetch as gzip level 9 in format v1, accept [none lz4 gzip]
  rewrite   disabled; only required rewrites are done
  translate always; every broker is treated as Kafka 4
  memory    limit 1.0MiB; `)
}

func TestSummaryOfMemory(t *testing.T) {
	const connections = 1024 * footprint.ConnectionBytes >> 20
	_, got, _ := strings.Cut(mustParse(t, minimal+"limits: {max_connections: 1024}").Summary(), "  memory")
	expectEqual(t, got, fmt.Sprintf(`    limit 256.0MiB; give the container %d.0MiB
            512.0MiB of that is for limits.memory, with its garbage
            %d.0MiB is for limits.max_connections, 1024 of %[2]dKiB
            if clients use frames or batches over 16.0MiB, add up to 984.0MiB, or lower limits.max_frame_bytes and limits.max_decompressed_bytes
`, 512+connections, connections))
	expectEqual(t, strings.Contains(mustParse(t, minimal+"limits: {memory: 4GiB}").Summary(), "add up to"), false)
	expectEqual(t, strings.Contains(mustParse(t, minimal+"limits: {memory: 16MiB}").Summary(), " 84.0MiB of that"), true)
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(everyKey))
	f.Add([]byte("x-a: &a {<<: *a, codec: ${A}}\nrules: &r [*r, {fetch: *a}]\n---\n\ta: ["))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Parse("k.yaml", data)
		if err == nil && len(c.Proxy.Bootstrap) == 0 {
			t.Error("accepted without an upstream")
		}
		if err != nil && !strings.HasPrefix(err.Error(), "k.yaml:") {
			t.Errorf("error has no place: %v", err)
		}
	})
}

func TestAClusterIDStaysAsItWasTyped(t *testing.T) {
	for _, id := range []string{
		"-kU3OEVBNTcwNTJENDM2Qg", "---3OEVBNTcwNTJENDM2Qg", "_kU3OEVBNTcwNTJENDM2Q-", "0012345678901234567890", "1234567890123456789e10",
		"0x1234567890abcdef1234", "1_000_000_000_000_0000", "2024-01-01", "lkc-a1b2c3", "redpanda.0c2a-77", "No",
	} {
		for _, layout := range []string{"upstream:\n  bootstrap: a:1\n  cluster_id: ID\n", "upstream: {bootstrap: a:1, cluster_id: ID}", `upstream: {bootstrap: a:1, cluster_id: "ID"}`} {
			c := mustParse(t, strings.Replace(layout, "ID", id, 1))
			expectEqual(t, c.Proxy.ClusterID, id)
			expectEqual(t, strings.Contains(c.Summary(), "cluster   "+id+"\n"), true)
		}
	}
}

func TestTheSummaryNamesTheIDThatAGivenPortDisplaces(t *testing.T) {
	c := mustParse(t, "upstream: {bootstrap: a:1, brokers: {1: a:1, 70001: b:1}}\nrouting: {node_ports: {1: 9000, 70001: 9200, 70002: 9194}}")
	expectEqual(t, c.Warnings, nil)
	const want = "  port      9000 for node 1\n  port      9200 for node 70001, which leaves none for a node 7\n  port      9194 for node 70002\n"
	if !strings.Contains(c.Summary(), want) {
		t.Errorf("want:\n%s\nin:\n%s", want, c.Summary())
	}
}
