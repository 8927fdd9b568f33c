package proxy_test

import (
	"context"
	"log"
	"os"
	"os/signal"
	"time"

	"kproxy/codec"
	"kproxy/proxy"
	"kproxy/rewrite"
)

// This stores the topics logs-* as zstd, until it is interrupted.
func ExampleStart() {
	p, err := proxy.Start(proxy.Options{
		Bootstrap: []string{"127.0.0.1:9092"},
		Listen:    "127.0.0.1:9192",
		Rules:     []proxy.Rule{{Topics: []string{"logs-*"}, Produce: &rewrite.Target{Recompress: true, Codec: codec.Zstd}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, os.Interrupt)
	<-interrupt

	drain, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	if err := p.Shutdown(drain); err != nil {
		log.Print("some clients were cut off: ", err)
	}
}
