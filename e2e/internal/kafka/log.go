package kafka

// Log returns the warnings and errors that the broker has logged so far.
func (b *Broker) Log() string { return b.process.Log() }
