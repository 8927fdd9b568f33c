package analyze

func totalOf(topics []topic) (all total) {
	for _, t := range topics {
		switch {
		case t.Empty:
			all.Empty++
		case t.Error != "":
			all.Failed++
		default:
			all.Analysed++
			all.add(t.weight)
		}
	}
	return all
}

func (w *weight) add(other weight) {
	w.Size.Bytes += other.Size.Bytes
	w.Size.DiskBytes += other.Size.DiskBytes
	w.Size.Replicas = max(w.Size.Replicas, other.Size.Replicas)
	w.Size.Estimated = w.Size.Estimated || other.Size.Estimated
	w.Saving.DiskBytes += other.Saving.DiskBytes
	w.Saving.ReadBytes += other.Saving.ReadBytes
	w.Load.BytesPerSecond += other.Load.BytesPerSecond
	w.Load.WriteCores += other.Load.WriteCores
	w.Load.ReadCores += other.Load.ReadCores
	// These two are means, by size.
	share := float64(other.Size.Bytes) / float64(max(w.Size.Bytes, 1))
	w.Load.WriteCPUSecondsPerGB += share * (other.Load.WriteCPUSecondsPerGB - w.Load.WriteCPUSecondsPerGB)
	w.Load.ReadCPUSecondsPerGB += share * (other.Load.ReadCPUSecondsPerGB - w.Load.ReadCPUSecondsPerGB)
}
