package analyze

import (
	"fmt"

	"kproxy/codec"
	"kproxy/internal/analyze/sample"
)

// producersChoice is the one compression.type under which a broker stores the codec that it gets.
const producersChoice = "producer"

// heed takes in the topic's compression.type, and notes what follows from it.
func (t *topic) heed(setting sample.Compression) {
	forced, err := forcedCodec(setting)
	if err != nil {
		t.notef("its compression.type is not known (%v); unless that is producer, the brokers undo a produce rule's codec", err)
		return
	}
	if t.CompressionType, t.forced = setting.Type, forced; forced != nil {
		t.notef("its compression.type is %s, so the brokers would undo any other codec that a produce rule gives it", setting.Type)
	}
}

// forcedCodec returns what the brokers bring every batch to, or nil if they keep its own.
func forcedCodec(setting sample.Compression) (*choice, error) {
	switch {
	case setting.Err != nil || setting.Type == producersChoice:
		return nil, setting.Err
	case setting.Type == "uncompressed":
		return &choice{codec: codec.None}, nil
	}
	c, err := codec.Parse(setting.Type)
	if err != nil {
		return nil, fmt.Errorf("the broker calls it %q", setting.Type)
	}
	return &choice{codec: c}, nil
}
