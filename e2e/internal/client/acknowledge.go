package client

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"kproxy/e2e/internal/batch"
)

// WriteTogether has each producer write its own records, all at once, and sets
// their offsets to those that were acknowledged. franz-go tells none here. A driver
// serves one call at a time, so each producer whose send waits needs a Disposable.
func WriteTogether(producers []Producer, records [][]batch.Record) error {
	acknowledged, errs := make([][]batch.Record, len(producers)), make([]error, len(producers))
	for _, step := range []op{opSend, opFlush} {
		var calls sync.WaitGroup
		for i, p := range producers {
			calls.Go(func() {
				var sent []batch.Record
				if step == opSend {
					sent = records[i]
				}
				told, err := p.session(step, sent)
				acknowledged[i], errs[i] = slices.Concat(acknowledged[i], told), errors.Join(errs[i], err)
			})
		}
		calls.Wait()
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	for i, told := range acknowledged {
		if len(told) != len(records[i]) {
			return fmt.Errorf("%s told %d offsets for %d records", producers[i].name, len(told), len(records[i]))
		}
		for j := range told {
			records[i][j].Offset = told[j].Offset
		}
	}
	return nil
}
