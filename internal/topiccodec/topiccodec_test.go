package topiccodec

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/metrics"
)

func newWatcher() *Watcher { return New(nil, metrics.New(nil, metrics.Options{}), slog.Default()) }

func TestOnlyARefusalForgetsTheSettingAndPausesLong(t *testing.T) {
	for _, c := range []struct {
		err   *kerr.Error
		codec string
		due   int
	}{{kerr.RequestTimedOut, "lz4", 1}, {kerr.TopicAuthorizationFailed, unknown, 0}} {
		w, write := newWatcher(), Write{Topic: "a", Label: "a", Codec: "zstd"}
		w.Count(write)
		w.due(time.Now().Add(-time.Second))
		w.note("a", answer{codec: "lz4"})
		w.note("a", answerOf(kmsg.DescribeConfigsResponseResource{ErrorCode: c.err.Code}, nil))
		w.Count(write)
		if got, due := w.report()[0].Codec, w.due(time.Now().Add(tick)); got != c.codec || len(due) != c.due {
			t.Errorf("after %s the setting is %s, and these are due: %v", c.err.Message, got, due)
		}
	}
}

func TestTopicsPastTheLimitAreSaidToBeUnknown(t *testing.T) {
	w := newWatcher()
	for i := range maxTopics + 5 {
		w.Count(Write{Topic: fmt.Sprint(i), Label: "(other)"})
	}
	if got := w.report(); len(w.topics) != maxTopics || !slices.Equal(got, []metrics.TopicCodec{{Topic: "(other)", Codec: unknown}}) {
		t.Errorf("%d topics are kept, and the report is %v", len(w.topics), got)
	}
}
