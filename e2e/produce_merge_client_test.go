//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"kproxy/e2e/internal/batch"
	"kproxy/e2e/internal/client"
	"kproxy/e2e/internal/kproxy"
)

// mergingClient is a library whose producers are not idempotent.
type mergingClient struct {
	oldClient
	// blocks is for a send that waits for its acknowledgement, and so holds up its driver.
	blocks bool
	// eager is for one that takes Config.Eager, and so must merge with itself too.
	eager     bool
	restamped bool
}

func mergingClients() []mergingClient {
	current := func(c client.Client) oldClient { return oldClient{Client: c, format: batch.V2} }
	all := []mergingClient{
		{oldClient: current(client.Librdkafka), eager: true},
		{oldClient: current(client.Java), eager: true},
		{oldClient: current(client.KafkaJS)},
		{oldClient: current(client.KafkaPython)},
		{oldClient: current(client.Sarama), blocks: true},
		{oldClient: current(client.KafkaGo), blocks: true},
	}
	for _, c := range oldClients {
		blocks := c.Name == client.Sarama123.Name || c.Name == client.Sarama123As010.Name
		all = append(all, mergingClient{oldClient: c, blocks: blocks, eager: c.Name == client.KcatAs09.Name})
	}
	for version, format := range []batch.Format{batch.V0, batch.V0, batch.V1} {
		c := oldClient{Client: client.LuaResty[version], format: format, textOnly: true}
		all = append(all, mergingClient{oldClient: c, blocks: true, restamped: format == batch.V1})
	}
	return all
}

func TestMergedWritesOfRealClientsAreStoredWhereTheyWereAcknowledged(t *testing.T) {
	t.Parallel()
	for _, c := range mergingClients() {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			cluster := oneBroker(t)
			proxy, l := kproxy.Start(t, cluster.Addr(), mergingWrites), newLedger(t, cluster.NewPartition(t))
			l.restamped = c.restamped

			var producers []client.Producer
			for _, codec := range []batch.Codec{batch.None, batch.Gzip, batch.None} { // Those with no codec ignore it.
				library := c.Client
				if c.blocks {
					library = c.Disposable(t)
				}
				producers = append(producers, library.Producer(t, client.Config{Bootstrap: proxy.Addr, Topic: l.Topic, Codec: codec, Eager: c.eager}))
			}
			kinds := []func(sharing) bool{acrossWriters}
			if c.eager {
				kinds = append(kinds, withItself("0"))
			}
			l.writeUntil(func() { writeTogether(l, producers, func(i int) []batch.Record { return c.sample(5 + i) }) }, kinds...)
		})
	}
}

// writeTogether names each producer by its index. Each record counts as a write, as it is for an eager one.
func writeTogether(l *ledger, producers []client.Producer, sample func(i int) []batch.Record) {
	l.t.Helper()
	records := make([][]batch.Record, len(producers))
	for i := range records {
		records[i] = sample(i)
	}
	if err := client.WriteTogether(producers, records); err != nil {
		l.t.Fatal(err)
	}
	for i := range records {
		for _, r := range records[i] {
			l.note(fmt.Sprint(i), r)
		}
	}
}

func TestEveryVersionOfProduceIsMerged(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy, l := kproxy.Start(t, cluster.Addr(), mergingWrites), newLedger(t, cluster.NewPartition(t))
	var writers []*rawWriter
	var kinds []func(sharing) bool
	for version := range int16(14) {
		team := fmt.Sprint("v", version)
		for _, w := range dialWriters(t, proxy.Addr, team, 2) {
			w.version, w.ClientID = version, &team
			writers = append(writers, w)
		}
		kinds = append(kinds, within(team))
	}
	l.writeUntil(round(l, writers), kinds...)
	l.wantNone("client ids", acrossTeams)

	// Records in format v0 have no timestamp, and must neither gain one from their neighbours nor spoil theirs.
	for _, w := range writers {
		w.ClientID = new("all versions")
	}
	l.writeUntil(round(l, writers), acrossTeams)
}

func TestIdempotentAndTransactionalWritesAreNeverMerged(t *testing.T) {
	t.Parallel()
	cluster := oneBroker(t)
	proxy, l := kproxy.Start(t, cluster.Addr(), mergingWrites), newLedger(t, cluster.NewPartition(t))
	plain := client.Config{Bootstrap: proxy.Addr, Topic: l.Topic, Eager: true}
	idempotent := plain
	idempotent.Idempotent = true
	transactional := idempotent
	transactional.TransactionalID = l.Topic
	var producers []client.Producer
	for _, config := range []client.Config{idempotent, transactional, plain, plain} {
		producers = append(producers, client.Librdkafka.Producer(t, config))
	}

	producers[1].Begin()
	l.writeUntil(func() { writeTogether(l, producers, func(int) []batch.Record { return batch.Sample(5) }) }, acrossWriters)
	producers[1].Commit()

	stored := slices.DeleteFunc(l.Stored(t), func(b batch.Batch) bool { return b.Flags&batch.Control != 0 })
	for writer, reason := range map[string]string{"0": "idempotent", "1": "transactional"} {
		sequence := 0
		for _, b := range stored {
			if slices.ContainsFunc(b.Records, func(r batch.Record) bool { return l.entries[r.Offset].writer == writer }) {
				wantEqual(t, "records in a batch that is "+reason, len(b.Records), 1)
				wantEqual(t, "its sequence", int(b.Producer.Sequence), sequence)
				wantEqual(t, "it is in a transaction", b.Flags&batch.Transactional != 0, reason == "transactional")
				sequence++
			}
		}
		proxy.AwaitAtLeast(t, "kproxy_merge_skipped_total reason="+reason, max(1, sequence))
	}
}
