package analyze

// These types are the JSON output, which users' scripts rely on: add fields,
// rename none, and keep docs/analyze.md in step.
//
// Bytes are those of batches, without the protocol around them. Outside load,
// CPU seconds are for the whole sample, and count only the codec.

type report struct {
	// Topics are in the order given, or by name if all were asked for.
	Topics []topic `json:"topics"`
	Total  total   `json:"total"`
	// Notes hold for all topics.
	Notes []string `json:"notes,omitempty"`
	// Rules is every recommendation, as the rules section of a configuration.
	Rules string `json:"rules,omitempty"`
}

// total sums the topics that were analysed, and counts the others.
type total struct {
	Analysed int `json:"analysed"`
	Empty    int `json:"empty"`
	Failed   int `json:"failed"`
	weight
}

// A topic has either Error or all that follows it.
type topic struct {
	// Name is a file's path if its folder does not tell the topic.
	Name  string `json:"name"`
	Error string `json:"error,omitempty"`
	// Empty is true if that is all that Error says, which is no failure.
	Empty bool     `json:"empty,omitempty"`
	Notes []string `json:"notes,omitempty"`
	// flawed is true if a note tells of something that could not be read.
	flawed bool
	// compactedOrTransactional goes by the sample.
	compactedOrTransactional bool

	// CompressionType is empty if it is not known.
	CompressionType string `json:"compression_type,omitempty"`
	// forced is the codec that it names, if any.
	forced *choice
	// unruledBytes is what would be stored of the sample with no rule. That is its
	// size, unless some of it was written before its codec was forced.
	unruledBytes int

	weight

	Sample totals   `json:"sample,omitzero"`
	Stored []stored `json:"stored,omitempty"`

	PerBatch   []outcome `json:"per_batch,omitempty"`
	CatchingUp []outcome `json:"catching_up,omitempty"`
	// Tailing is empty if the timestamps tell no rate.
	Tailing []outcome    `json:"tailing,omitempty"`
	Formats []formatCost `json:"formats,omitempty"`

	Writes []writes `json:"writes,omitempty"`
	// MergedWrites is nil if no write would share a batch.
	MergedWrites *mergedWrites `json:"merged_writes,omitempty"`
	// Linger is nil unless some batches have a producer id and a usable time.
	Linger *linger `json:"linger,omitempty"`

	Recommendation string `json:"recommendation,omitempty"`
	// Rule is empty if the topic is best left as it is.
	Rule   string `json:"rule,omitempty"`
	advice advice
}

// A weight is the figures for whole topics, where all others are for a sample.
type weight struct {
	Size   size   `json:"size,omitzero"`
	Saving saving `json:"saving,omitzero"`
	Load   load   `json:"load,omitzero"`
}

type size struct {
	// Bytes count each partition once, and DiskBytes each of its replicas.
	Bytes     int64 `json:"bytes"`
	DiskBytes int64 `json:"disk_bytes"`
	// Replicas is the most that a partition has, or zero for files.
	Replicas int `json:"replicas,omitempty"`
	// Estimated is true if any partition's bytes come from its offsets.
	Estimated bool `json:"estimated,omitempty"`
}

// A saving is what the rule would take off size's DiskBytes, and off its Bytes for a consumer.
type saving struct {
	DiskBytes int64 `json:"disk_bytes"`
	ReadBytes int64 `json:"read_bytes"`
}

// A load is kproxy's work under the rule: for the writes, and for one consumer
// group. Bytes are as they are stored today.
type load struct {
	WriteCPUSecondsPerGB float64 `json:"write_cpu_seconds_per_gb"`
	ReadCPUSecondsPerGB  float64 `json:"read_cpu_seconds_per_gb"`
	// The rest is zero unless the brokers tell of recent writes.
	BytesPerSecond float64 `json:"bytes_per_second,omitempty"`
	WriteCores     float64 `json:"write_cores,omitempty"`
	ReadCores      float64 `json:"read_cores,omitempty"`
}

// totals count transaction markers and emptied batches only in their bytes.
type totals struct {
	Partitions        int `json:"partitions"`
	Batches           int `json:"batches"`
	Records           int `json:"records"`
	Bytes             int `json:"bytes"`
	UncompressedBytes int `json:"uncompressed_bytes"`
	// RecordsPerSecond is for one partition, and zero if timestamps do not tell.
	RecordsPerSecond     float64 `json:"records_per_second,omitempty"`
	DecompressCPUSeconds float64 `json:"decompress_cpu_seconds"`
}

// stored counts the sample's batches of one format and codec.
type stored struct {
	Format  string `json:"format"`
	Codec   string `json:"codec"`
	Batches int    `json:"batches"`
	Records int    `json:"records"`
	Bytes   int    `json:"bytes"`
}

// An outcome is what kproxy makes of the whole sample with one codec and level.
type outcome struct {
	Codec string `json:"codec"`
	Level int    `json:"level,omitempty"`
	Bytes int    `json:"bytes"`
	// Ratio is the sample's bytes over Bytes.
	Ratio float64 `json:"ratio"`
	// kproxy compresses, and whoever reads its output decompresses. Compressed
	// input also costs kproxy the sample's own DecompressCPUSeconds.
	CompressCPUSeconds   float64 `json:"compress_cpu_seconds"`
	DecompressCPUSeconds float64 `json:"decompress_cpu_seconds"`
}

// writes counts the sample's batches of one kind.
type writes struct {
	Kind    kind `json:"kind"`
	Batches int  `json:"batches"`
	Records int  `json:"records"`
	Bytes   int  `json:"bytes"`
}

// mergedWrites is the whole sample as a merge rule would have stored it.
type mergedWrites struct {
	MaxWaitMillis int64 `json:"max_wait_ms"`
	// Codec is empty if the rule is better without one.
	Codec   string  `json:"codec,omitempty"`
	Level   int     `json:"level,omitempty"`
	Batches int     `json:"batches"`
	Bytes   int     `json:"bytes"`
	Ratio   float64 `json:"ratio"`

	CompressCPUSeconds   float64 `json:"compress_cpu_seconds"`
	DecompressCPUSeconds float64 `json:"decompress_cpu_seconds"`
}

// linger is what the producers with an id wrote, and would have with linger.ms.
type linger struct {
	Millis       int64 `json:"linger_ms"`
	Producers    int   `json:"producers"`
	BatchesToday int   `json:"batches_today"`
	BytesToday   int   `json:"bytes_today"`
	Batches      int   `json:"batches"`
	// Bytes are in the codec that each uses today.
	Bytes     int `json:"bytes"`
	ZstdBytes int `json:"zstd_bytes"`
}

// A formatCost is the sample's size for a consumer that reads only one format.
// Batches keep their codec, or get gzip if the format lacks it.
type formatCost struct {
	Format string   `json:"format"`
	Codecs []string `json:"codecs"`
	Bytes  int      `json:"bytes"`
}
