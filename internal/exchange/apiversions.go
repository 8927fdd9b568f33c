package exchange

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"kproxy/internal/compat"
	"kproxy/internal/relay"
	"kproxy/internal/wire"
)

func (x *exchange) apiVersions(f *relay.Frame) error {
	if newest, _ := compat.Newest(kmsg.ApiVersions); x.header.Version < 0 || x.header.Version > newest {
		return x.refuseAPIVersions(newest)
	}
	req := kmsg.NewPtrApiVersionsRequest()
	if _, err := x.holdRequest(f, req); err != nil {
		return err
	}
	if req.ClientSoftwareName != "" { // a second try, in an older version, has none
		x.who.Software, x.who.SoftwareVersion = req.ClientSoftwareName, req.ClientSoftwareVersion
		x.client.who = x.who
	}
	return x.forward(f, nil, x.apiVersionsReply)
}

func (x *exchange) apiVersionsReply(f *relay.Frame) error {
	// A refusal has the layout of v0, whatever was asked. Its error code comes first.
	if body := f.Head()[wire.ReplyHeadLen:]; len(body) >= 2 && body[0]|body[1] != 0 {
		return f.Pass(nil)
	}
	resp := kmsg.NewPtrApiVersionsResponse()
	in, err := holdReply(f, resp, x.version)
	if err != nil {
		return err
	}
	versions := compat.VersionsOf(resp)
	x.client.told.Store(&versions)
	versions.Advertise(resp)
	return x.replyWith(in, resp)
}

// refuseAPIVersions answers as a broker does a version that is too new for it,
// and the client asks again in one that kproxy can read.
func (x *exchange) refuseAPIVersions(newest int16) error {
	if served, ok := x.versions[kmsg.ApiVersions]; ok {
		newest = min(newest, served.Max)
	}
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: kmsg.ApiVersions.Int16(), MaxVersion: newest}}
	return x.answer(resp)
}
