package analyze

// These types are the JSON output, which users' scripts rely on: add fields,
// rename none, and keep docs/analyze.md in step.

type report struct {
	Topics []topic `json:"topics"`
	// Notes hold for all topics.
	Notes []string `json:"notes,omitempty"`
	// Rules is every recommendation, as the rules section of a configuration.
	Rules string `json:"rules,omitempty"`
}

// A topic has either Error or all that follows it.
type topic struct {
	Name  string   `json:"name"`
	Error string   `json:"error,omitempty"`
	Notes []string `json:"notes,omitempty"`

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
	Rule string `json:"rule,omitempty"`
	// wantsWait is true if the recommendation counts on waitRule too.
	wantsWait bool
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
	// kproxy compresses, and whoever reads its output decompresses.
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
type formatCost struct {
	Format string   `json:"format"`
	Codecs []string `json:"codecs"`
	Bytes  int      `json:"bytes"`
}
