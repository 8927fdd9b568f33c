// Package bench measures kproxy against HAProxy and against Kafka doing the
// same job, and prints a Markdown table. Run it with make bench. It asserts
// that the work was done, and never how fast.
//
// The environment sets it up. Paths must be absolute.
//
//	KPROXY_BENCH_DATA     a JSON Lines file, or a folder of *.jsonl; the default is generated
//	KPROXY_BENCH_ROWS     a regexp that selects rows by name; one that matches none lists them
//	KPROXY_BENCH_ROUNDS   measured turns for each side; 5
//	KPROXY_BENCH_WARMUP   rounds to discard first, or one if the brokers have done such work; 4
//	KPROXY_BENCH_SECONDS  the length of a turn, of which scale and matrix rows take a third; 1
//	KPROXY_BENCH_YAML     YAML to merge into kproxy's configuration
//	KPROXY_BENCH_ENV      NAME=value pairs for kproxy, with spaces between them
//	KPROXY_BENCH_OTHER    a kproxy binary to compare with; it gets neither of the last two
//	KPROXY_BENCH_PROFILE  a folder for a CPU profile of each row, taken after its rounds
//
// The merge rows use the set birdstrikes if there is one, and their paced turns
// are three times as long, or twice on three brokers. They warm a broker with a
// flood, for WARMUP such turns on each way to it, and then discard one round.
//
// make bench-isolation prints three more tables: how a healthy client fares
// beside slow ones, peak memory, and how work grows with the job. Its data is
// always generated. It takes ROWS, which it matches against "Table: row", ROUNDS,
// YAML and ENV, and these:
//
//	KPROXY_BENCH_SECONDS  how long the healthy client is watched, unless a row needs longer; 8
//	KPROXY_BENCH_BINARY   the kproxy to measure; the default is built from this tree
package bench
