package proxy

import (
	"testing"
	"time"
)

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestAReaderThatMakesProgressStartsItsPatienceAfresh(t *testing.T) {
	var r progressReader
	r.reader = readerFunc(func([]byte) (int, error) {
		for want := range 3 {
			if got := r.sample(1); got != time.Duration(want) {
				t.Errorf("blocked for %d samples, want %d", got, want)
			}
		}
		return 1, nil
	})
	for range 2 {
		_, _ = r.Read(make([]byte, 1))
		if got := r.sample(1); got != 0 {
			t.Errorf("blocked for %d samples between reads", got)
		}
	}
}
