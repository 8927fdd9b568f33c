package merge

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// redialing is a broker whose second connection takes time, and ends with err.
type redialing struct {
	broker
	dials int
	takes time.Duration
	err   error
}

func (r *redialing) Connect(context.Context) error {
	if r.dials++; r.dials != 2 {
		return nil
	}
	time.Sleep(r.takes)
	return r.err
}

func TestAFailureToConnectFailsTheQueueAndRestsTheGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &redialing{takes: 300 * time.Millisecond, err: errors.New("refused")}
		g, p := startGroup(t, 0, b), &Producer{Context: t.Context()}
		done := make(chan struct{})
		first, second := newWrite(p, func() {}), newWrite(p, func() { close(done) })
		g.Add(first)
		synctest.Wait()
		g.Add(second)
		<-done
		for _, w := range []*Write{first, second} {
			if code := w.Batches[0].Reply.ErrorCode; code != kerr.NotLeaderForPartition.Code {
				t.Errorf("a write got error %d", code)
			}
		}
		time.Sleep(9 * time.Second)
		if reason := g.Add(newWrite(p, func() {})); reason != NoConnection {
			t.Errorf("a later write got the reason %q", reason)
		}
	})
}

func TestAWriteIsDroppedIfItsClientLeavesDuringALongDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &redialing{takes: 7 * time.Second}
		var left atomic.Bool
		done := make(chan struct{})
		w := newWrite(&Producer{Context: t.Context(), Left: left.Load}, func() { close(done) })
		startGroup(t, 0, b).Add(w)
		time.Sleep(2 * time.Second)
		left.Store(true)
		if <-done; b.records != 0 || w.Err == nil {
			t.Errorf("the broker got %d records, and the write the error %v", b.records, w.Err)
		}
	})
}
