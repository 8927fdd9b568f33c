package exchange

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/wire"
)

func (x *exchange) apiVersions() error {
	if newest, _ := compat.Newest(kmsg.ApiVersions); x.header.Version < 0 || x.header.Version > newest {
		return x.refuseAPIVersions(newest)
	}
	req := kmsg.NewPtrApiVersionsRequest()
	in, err := x.read(req)
	if err != nil {
		return err
	}
	if req.ClientSoftwareName != "" { // a second try, in an older version, has none
		x.client.Software, x.client.SoftwareVersion = req.ClientSoftwareName, req.ClientSoftwareVersion
		x.who = x.client
	}
	return x.counted().Send(in.Frame, x.editAPIVersions)
}

func (x *exchange) editAPIVersions(frame Frame) (Frame, error) {
	// A refusal has the layout of v0, whatever was asked. Its error code comes first.
	if body := frame.Bytes[wire.ReplyHeadLen:]; len(body) >= 2 && body[0]|body[1] != 0 {
		return frame, nil
	}
	resp := kmsg.NewPtrApiVersionsResponse()
	reply, err := decodeReply(frame, resp, x.header.Version)
	if err != nil {
		return frame, err
	}
	versions := compat.VersionsOf(resp)
	x.told.Store(versions)
	versions.Advertise(resp)
	return x.encodeReply(reply, 0, resp)
}

// refuseAPIVersions answers as a broker does a version that is too new for it,
// and the client asks again in one that kproxy can read.
func (x *exchange) refuseAPIVersions(newest int16) error {
	if served, ok := x.relay.BrokerVersions()[kmsg.ApiVersions]; ok {
		newest = min(newest, served.Max)
	}
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.ApiVersions.Int16(), MaxVersion: newest}}
	return x.answer(resp, 0)
}
