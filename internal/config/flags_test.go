package config

import (
	"flag"
	"io"
	"strings"
	"testing"
)

func fromFlags(args string) (*Config, error) {
	set := flag.NewFlagSet("run", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	flags := NewFlags(set)
	if err := set.Parse(strings.Fields(args)); err != nil {
		return nil, err
	}
	return flags.Config()
}

func TestFlagsEqualAFile(t *testing.T) {
	got, err := fromFlags("--upstream a:1,b:2 --listen :7000 --admin=:7002 --advertised-host proxy --produce-codec ZSTD --produce-merge non_idempotent --produce-max-wait 20ms --fetch-codec none --fetch-merge all")
	if err != nil {
		t.Fatal(err)
	}
	expectEqual(t, got, mustParse(t, `
upstream: {bootstrap: [a:1, b:2]}
listen: {address: ":7000"}
admin: {address: ":7002"}
routing: {advertised_host: proxy}
rules: [{produce: {codec: zstd, merge: non_idempotent, max_wait: 20ms}, fetch: {codec: none, merge: all}}]`))
}

func TestFlagErrorsNameTheFlag(t *testing.T) {
	for args, want := range map[string]string{
		"--listen 127.0.0.1:0":             `--upstream: a broker's HOST:PORT is required`,
		"--upstream=":                      `--upstream: the value is empty`,
		"--upstream a:1 --upstream b:2":    `invalid value "b:2" for flag -upstream: the flag is given twice`,
		"--upstream localhost:9192":        `--upstream: "localhost:9192" clashes with --listen, "127.0.0.1:9192"; give one of them another port`,
		"--upstream a:1 --listen :7000":    `--listen: ":7000" is not on loopback, so set --advertised-host to the name by which clients reach kproxy`,
		"--upstream a --fetch-codec snapy": `--upstream: "a" has no port; did you mean "a:9092"?` + "\n" + `--fetch-codec: "snapy" is not one of keep, none, gzip, snappy, lz4, zstd, auto; did you mean "snappy"?`,
	} {
		if _, err := fromFlags(args); err == nil || err.Error() != want {
			t.Errorf("%s:\ngot  %v\nwant %s", args, err, want)
		}
	}
}
