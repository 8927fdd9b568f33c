// Command toxiproxy serves toxiproxy's API at the address that it is given. It
// is a module of its own to keep the library out of kproxy's go.mod.
package main

import (
	"log"
	"os"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
)

func main() {
	logger := zerolog.New(os.Stderr).Level(zerolog.ErrorLevel)
	log.Fatal(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), logger).Listen(os.Args[1]))
}
