// Package e2e tests the kproxy binary between real brokers and real clients.
// The tests need the build tag e2e; see docs/testing.md. One looks like this:
//
//	func TestGzipIsStoredAsZstd(t *testing.T) {
//		t.Parallel()
//		cluster := oneBroker(t)
//		p, records := cluster.NewPartition(t), batch.Sample(100)
//		proxy := kproxy.Start(t, cluster.Addr(), `rules: [{produce: {codec: zstd}}]`)
//
//		client.Java.Produce(t, client.Config{Bootstrap: proxy.Addr, Topic: p.Topic, Codec: batch.Gzip}, records)
//		wantBatches(t, "stored", p.Stored(t), batch.V2, batch.Zstd, records)
//	}
//
// Assert on what the broker stored, read directly, and on what consumers got.
// Wait for a condition with suite.WaitFor, never for the clock. Merging depends
// on timing, so its tests produce until the log shows a merged batch. A failure
// prints the ends of the logs.
//
// Brokers start slowly, so share a cluster unless the test changes it. The
// shared ones have an authorizer, and TLS and SASL listeners (Broker.At);
// plain-text clients are super users. Java resolves host names from
// drivers/java/hosts.
//
// To cover another old client, give it a long-lived program in drivers and a row
// in oldClients. It must then fail on bare Kafka 4.0.0 and 4.4.0, and through
// kproxy produce, consume, commit and rebalance.
//
// Each package under internal says what it is for. Most tests need kafka, kproxy,
// client and batch, which has no code from the product.
package e2e
