package relay

// A drain tells a client to go elsewhere:
//
//  1. Requests that had reached this host are handled as ever.
//  2. Once their replies are delivered, the client gets a half-close.
//  3. Later requests that need a reply are dropped unsent, for the client to
//     repeat. Writes with acks=0, which it cannot repeat, are forwarded until
//     it hangs up.
//
// Only a client that writes on until its time is up can lose any.

// backlog is the input that a drain still has to handle.
type backlog struct {
	counted bool
	// bytes bounds it. A busy client's input would never run dry.
	bytes int
}

// checkDrain runs between requests, and ends step 1 when its time has come.
func (c *Conn) checkDrain() error {
	if c.config.Stopping.Err() == nil || c.draining.Load() {
		return nil
	}
	if err := c.requests.flush(); err != nil {
		return err
	}
	if !c.backlog.counted {
		c.backlog = backlog{counted: true, bytes: c.client.Arrived()}
	}
	if c.backlog.bytes <= 0 || !c.hasInput() {
		c.draining.Store(true)
		c.dismissIfDrained()
	}
	return nil
}

// hasInput does not wait.
func (c *Conn) hasInput() bool {
	if c.client.Buffered() > 0 || c.client.Unread() > 0 {
		return true
	}
	c.client.Interrupt() // so that only what TLS has buffered can come
	return c.client.Await() == nil
}

// dismissIfDrained is step 2. Both loops call it, since either may be the last.
func (c *Conn) dismissIfDrained() {
	if c.draining.Load() && c.inFlight.Load() == 0 {
		// Not in TLS: its notice is data, and a client that closes with data unread, as
		// one with acks=0 may, has its own unsent writes thrown away by its kernel.
		c.client.CloseWriteTCP()
	}
}
