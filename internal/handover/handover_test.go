package handover

import (
	"errors"
	"maps"
	"os"
	"strconv"
	"testing"

	"kproxy/internal/address"
	"kproxy/proxy"
)

func TestAnEditedFileGoesBeforeInheritedRoutes(t *testing.T) {
	inherited := routes{
		Configured: map[int32]string{1: "same:1", 2: "old:1", 3: "dropped:1"},
		Brokers:    map[int32]string{1: "moved:1", 2: "old:1", 3: "dropped:1", 4: "learnt:1", 5: "learnt:2", 70000: "portless:1"},
	}
	o := proxy.Options{Brokers: map[int32]string{1: "same:1", 2: "edited:1", 5: "added:1"}, Routing: proxy.Routing{Mode: proxy.Ports}}
	want := map[int32]string{1: "moved:1", 2: "edited:1", 4: "learnt:1", 5: "added:1"}
	if got := inherited.into(o, address.Ports{Listen: 9192}); !maps.Equal(got, want) {
		t.Errorf("in mode ports got %v, want %v", got, want)
	}
	o.Routing.Mode, want[70000] = proxy.SNI, "portless:1"
	if got := inherited.into(o, address.Ports{Listen: 9192}); !maps.Equal(got, want) {
		t.Errorf("in mode sni got %v, want %v", got, want)
	}
}

func TestAUnitThatWouldNotFollowAHandoverGetsNone(t *testing.T) {
	t.Setenv("SYSTEMD_EXEC_PID", strconv.Itoa(os.Getpid()))
	t.Setenv("NOTIFY_SOCKET", "")
	if err := new(Process).HandOver(proxy.Options{}, nil); !errors.Is(err, errOldUnit) {
		t.Errorf("got %v", err)
	}
}

func TestAWorkingDirectoryThatHasGoneCostsOnlyTheHandover(t *testing.T) {
	folder := t.TempDir()
	t.Chdir(folder)
	if err := os.Remove(folder); err != nil {
		t.Fatal(err)
	}
	p, err := New()
	if err != nil {
		t.Fatal(err)
	}
	defer p.Stop()
	if err := p.HandOver(proxy.Options{}, nil); !errors.Is(err, errNoFolder) {
		t.Errorf("got %v", err)
	}
}
