package budget

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestIdleBuffersAreReusedBoundedAndLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const mebibyte = 1 << 20
		a := NewAccount(2 * mebibyte) // which has room for three
		l := open(t.Context(), a)
		get := func(n int) []byte {
			buf, _ := l.Alloc(n)
			return buf
		}
		expect := func(want int64) {
			t.Helper()
			synctest.Wait()
			a.mu.Lock()
			defer a.mu.Unlock()
			if a.idle.bytes != want {
				t.Fatalf("%d bytes idle, want %d", a.idle.bytes, want)
			}
		}
		get(2 * mebibyte) // the oldest, for which there will be no room
		used := get(mebibyte)
		get(2 * mebibyte)
		get(largestKept + 1)
		l.Release()
		expect(3 * mebibyte)
		for range 5 {
			if address(get(mebibyte)) != address(used) {
				t.Fatal("a buffer in steady use was not kept")
			}
			l.Free(used)
			time.Sleep(idleLife * 3 / 4)
		}
		expect(mebibyte)
		time.Sleep(2 * idleLife)
		expect(0)

		l.Free(get(2 * mebibyte))
		expect(2 * mebibyte)
		_ = l.Charge(2 * mebibyte) // which needs the room
		expect(0)
	})
}

func TestTheLatestHugeBufferIsReusedAndSoonLetGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := NewAccount(limit)
		l := open(t.Context(), a)
		first, _ := l.Alloc(largestKept + 1)
		l.Release()
		if again, _ := l.Alloc(largestKept + 1); address(again) != address(first) {
			t.Error("it was not reused")
		}
		l.Release()
		if larger, _ := l.Alloc(largestKept + 2); cap(larger) != largestKept+2 {
			t.Errorf("got %d bytes", cap(larger))
		}
		l.Release()
		time.Sleep(2 * idleLife)
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.idle.huge != nil {
			t.Error("it is still kept")
		}
	})
}
