// Command grafana writes kproxy.json, the dashboard, into the current folder.
package main

import (
	"bytes"
	"encoding/json"
	"log"
	"os"
)

//go:generate go run .

const output = "kproxy.json"

func main() {
	data, err := render()
	if err == nil {
		err = os.WriteFile(output, data, 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func render() ([]byte, error) {
	built, err := newDashboard().Build()
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(built); err != nil {
		return nil, err
	}
	// The SDK's own marshallers escape this sign, which makes queries hard to read in a diff.
	return bytes.ReplaceAll(out.Bytes(), []byte(`\u003e`), []byte(">")), nil
}
