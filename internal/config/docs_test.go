package config

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// documented returns the submatches of pattern in the configuration reference.
func documented(t *testing.T, pattern string) [][]string {
	t.Helper()
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	matches := regexp.MustCompile(strings.ReplaceAll(pattern, "'", "`")).FindAllStringSubmatch(string(page), -1)
	if len(matches) == 0 {
		t.Fatalf("nothing matches %s", pattern)
	}
	return matches
}

func TestDocsListEveryKey(t *testing.T) {
	var paths []string
	for _, row := range documented(t, `(?m)^\| '(rules|[\w\[\]]+\.[\w.\[\]]+)' \|`) {
		paths = append(paths, row[1])
	}
	expectEqual(t, paths, allPaths())
}

func TestDocsListEveryFlag(t *testing.T) {
	var got, want []string
	for _, row := range documented(t, `(?m)^\| '--(\S+)' \| '(\S+)' \|`) {
		got = append(got, row[1]+" "+row[2])
	}
	for _, f := range flagKeys {
		want = append(want, f.name+" "+f.path)
	}
	expectEqual(t, got, want)
}

func TestDocsGiveTheRealDefaults(t *testing.T) {
	for _, row := range documented(t, `(?m)^\| '(\w+\.[\w.]+)' \| '(\S+)' \|`) {
		t.Run(row[1], func(t *testing.T) {
			text := minimal + nested(row[1], row[2])
			if rest, ok := strings.CutPrefix(row[1], "upstream."); ok {
				text = strings.Replace(minimal, "}", ", "+nested(rest, row[2])+"}", 1)
			}
			expectEqual(t, mustParse(t, text), mustParse(t, minimal))
		})
	}
}

func TestDocsExamplesAreValid(t *testing.T) {
	for _, block := range documented(t, `(?s)'''yaml\n(.*?)'''`) {
		expectEqual(t, mustParse(t, block[1]).Warnings, nil)
	}
}

func TestShippedFilesDoWhatTheySay(t *testing.T) {
	want := map[string]string{
		"merge-small-batches.yaml": "fetch as zstd merging all, waiting up to 100ms for 65536 bytes",
		"merge-writes.yaml":        "rule 2    produce as zstd merging non_idempotent, waiting up to 20ms for other writes",
		"minimal.yaml":             "listen    127.0.0.1:9192, routing mode ports",
		"old-clients.yaml":         `clients ["appliance-*"], produce as lz4`,
		"save-bytes.yaml":          `topics ["encrypted-*"], produce unchanged` + "\n  rule 2    produce as zstd\n",
		"zstd-migration.yaml":      `clients ["billing-*"], fetch unchanged, accept [none gzip snappy]`,
		"compare-codecs.yaml":      "admin     127.0.0.1:9190\n  memory",
		"routing-ports.yaml":       "0.0.0.0:9192, routing mode ports",
		"routing-sidecar.yaml":     "0.0.0.0:9192, routing mode sidecar",
		"routing-sni.yaml":         "routing mode sni\n  names     b{id}.kafka.example.com",
		"tls.yaml":                 "clients on; brokers on, trusting ../../configs/tls/kafka-ca.pem",
		"tls-identities.yaml":      `a certificate each for ["CN=billing,O=Acme" "CN=search,O=Acme"]`,
		"sasl-login.yaml":          `every client is "appliance", by SCRAM-SHA-512`,
		"routing-direct.yaml":      "0.0.0.0:9092, routing mode direct",
	}
	files, err := filepath.Glob("../../configs/*.yaml")
	if err != nil || len(files) != len(want) {
		t.Fatalf("found %v (%v), want %d files", files, err, len(want))
	}
	for _, file := range files {
		c, err := Load(file)
		if err != nil {
			t.Error(err)
			continue
		}
		expectEqual(t, c.Warnings, nil)
		if line, ok := want[filepath.Base(file)]; !ok || !strings.Contains(c.Summary(), line) {
			t.Errorf("%s: want %q in:\n%s", file, line, c.Summary())
		}
	}
}
