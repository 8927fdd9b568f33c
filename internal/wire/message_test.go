package wire

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/brokertest"
)

// everyRequest calls visit with each API in each of its versions.
func everyRequest(visit func(kmsg.Request)) {
	for key, served := range brokertest.Kafka3() {
		for version := range served.Max + 1 {
			if key != kmsg.ControlledShutdown || version > 0 { // its header has no client id
				visit(brokertest.Empty(key, version))
			}
		}
	}
}

func TestRequestsAreFramedAsKmsgFramesThem(t *testing.T) {
	formatter := kmsg.NewRequestFormatter(kmsg.FormatterClientID("client"))
	everyRequest(func(req kmsg.Request) {
		want := formatter.AppendRequest(nil, req, 7)
		h, err := ParseHeader(want, "previous")
		if err != nil || h != (Header{kmsg.Key(req.Key()), req.GetVersion(), 7, "client", len(want) - SizeLen, false}) {
			t.Fatalf("%T v%d: header %+v, error %v", req, req.GetVersion(), h, err)
		}
		tags, body, err := SplitRequest(want, req.IsFlexible())
		if err != nil || !bytes.Equal(body, req.AppendTo(nil)) {
			t.Fatalf("%+v: body %x, error %v", h, body, err)
		}
		if got, err := AppendRequest([]byte("x"), h, tags, req); err != nil || !bytes.Equal(got[1:], want) {
			t.Fatalf("%+v: got %x, want %x, error %v", h, got, want, err)
		}
	})
}

func TestRepliesSurviveDecodingAndEncoding(t *testing.T) {
	everyRequest(func(req kmsg.Request) {
		want, resp := brokertest.ReplyFrame(7, req.ResponseKind()), req.ResponseKind()
		tags, decodeErr := DecodeReply(want, resp)
		got, err := AppendReply(nil, 7, tags, resp)
		if err := errors.Join(decodeErr, err); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("%T v%d: got %x, want %x, error %v", resp, resp.GetVersion(), got, want, err)
		}
	})
}

func TestAClientIDMayBeLongerThanWhatIsPeeked(t *testing.T) {
	frame := brokertest.RequestFrame(1, new(strings.Repeat("c", 100)), brokertest.Empty(kmsg.Metadata, 0))
	if h, err := ParseHeader(frame[:requestFixedLen+2+3], ""); err != nil || h.ClientID != "ccc" {
		t.Errorf("got %+v, error %v", h, err)
	}
}

func TestAStringThatCannotBeEncodedIsAnError(t *testing.T) {
	resp := &kmsg.FindCoordinatorResponse{Host: strings.Repeat("h", 1<<15)}
	if _, err := AppendReply(nil, 1, nil, resp); !errors.Is(err, ErrMalformed) {
		t.Errorf("got %v", err)
	}
}

func FuzzRequestHeader(f *testing.F) {
	f.Add(brokertest.RequestFrame(1, nil, brokertest.Empty(kmsg.Metadata, 0))[SizeLen:], false)
	f.Add(append(brokertest.RequestHeader(kmsg.Fetch, 12, 1, new("client")), 1, 9, 2, 'h', 'i', 0), true)
	f.Fuzz(func(t *testing.T, content []byte, flexible bool) {
		frame := brokertest.Frame(content)
		h, headerErr := ParseHeader(frame, "")
		tags, body, err := SplitRequest(frame, flexible)
		if headerErr != nil || err != nil || h.Key == kmsg.ControlledShutdown && h.Version == 0 {
			return
		}
		for _, id := range []*string{&h.ClientID, nil} {
			if bytes.Equal(frame, brokertest.Frame(brokertest.RequestHeader(h.Key, h.Version, h.CorrelationID, id), tags, body)) {
				return
			}
		}
		t.Fatalf("%+v, tags %x and body %x are not the frame", h, tags, body)
	})
}

func FuzzDecodeReply(f *testing.F) {
	keys := []kmsg.Key{kmsg.Fetch, kmsg.Produce, kmsg.Metadata, kmsg.ApiVersions, kmsg.ShareFetch}
	for i, key := range keys {
		for _, version := range []int16{0, key.Request().MaxVersion()} {
			f.Add(brokertest.ReplyFrame(1, brokertest.Empty(key, version).ResponseKind())[SizeLen:], uint8(i), uint8(version))
		}
	}
	f.Fuzz(func(t *testing.T, content []byte, api, version uint8) {
		key := keys[int(api)%len(keys)]
		req := brokertest.Empty(key, int16(version)%(key.Request().MaxVersion()+1))
		recode := func(frame []byte) ([]byte, error) {
			resp := req.ResponseKind()
			id, idErr := CorrelationID(frame)
			tags, err := DecodeReply(frame, resp)
			if err := errors.Join(idErr, err); err != nil {
				return nil, err
			}
			return AppendReply(nil, id, tags, resp)
		}
		once, err := recode(brokertest.Frame(content))
		if err != nil {
			if !errors.Is(err, ErrMalformed) {
				t.Fatal(err)
			}
			return
		}
		if twice, err := recode(once); err != nil || !bytes.Equal(twice, once) {
			t.Fatalf("%x became %x, error %v", once, twice, err)
		}
	})
}
