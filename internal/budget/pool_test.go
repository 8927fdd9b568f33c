package budget

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestIdleBuffersAreReusedBoundedAndLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const mebibyte = 1 << 20
		s := &shelf{limit: 4 * mebibyte}
		oldest, used := s.get(2*mebibyte), s.get(mebibyte)
		for _, buf := range []*[]byte{oldest, used, s.get(2 * mebibyte), s.get(5 * mebibyte)} {
			s.put(buf)
		}
		expect := func(want int) {
			t.Helper()
			synctest.Wait()
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.bytes != want {
				t.Fatalf("%d bytes idle, want %d", s.bytes, want)
			}
		}
		expect(3 * mebibyte)
		for range 5 {
			if s.get(mebibyte) != used {
				t.Fatal("a buffer in steady use was not kept")
			}
			s.put(used)
			time.Sleep(shelfLife * 3 / 4)
		}
		expect(mebibyte)
		time.Sleep(2 * shelfLife)
		expect(0)
	})
}
