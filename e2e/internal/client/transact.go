package client

import "kproxy/e2e/internal/batch"

// TryTransact writes records in one transaction, for a producer that may fail.
func (p Producer) TryTransact(records []batch.Record, commit bool) error {
	end := opAbort
	if commit {
		end = opCommit
	}
	for _, step := range []request{{Op: opBegin}, {Op: opSend, Records: records}, {Op: opFlush}, {Op: end}} {
		if _, err := p.session(step.Op, step.Records); err != nil {
			return err
		}
	}
	return nil
}
