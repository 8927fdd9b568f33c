package demo

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Where the fields of a v0 message start, after its 8-byte offset.
const (
	sizeAt  = 8
	crcAt   = 12
	magicAt = 16
)

// An oldClient speaks as one written for Kafka 0.8: no ApiVersions, version 0
// of every request, and uncompressed messages in format v0. Like Kafka 4, the
// embedded cluster would disconnect it.
type oldClient struct {
	conn       net.Conn
	topic      string
	nextOffset int64
}

func dialOldClient(ctx context.Context, bootstrap, topic string) (client, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "tcp", bootstrap)
	if err != nil {
		return nil, err
	}
	leader, err := findLeader(ctx, conn, topic)
	if err := errors.Join(err, conn.Close()); err != nil {
		return nil, err
	}
	if conn, err = dialer.DialContext(ctx, "tcp", leader); err != nil {
		return nil, err
	}
	return &oldClient{conn: conn, topic: topic}, nil
}

func findLeader(ctx context.Context, conn net.Conn, topic string) (string, error) {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
	var resp kmsg.MetadataResponse
	if err := exchange(ctx, conn, req, &resp); err != nil {
		return "", err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return "", errNotOnePartition
	}
	for _, b := range resp.Brokers {
		if b.NodeID == resp.Topics[0].Partitions[0].Leader {
			return net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))), nil
		}
	}
	return "", errors.New("the partition has no leader")
}

var errNotOnePartition = errors.New("the reply does not have exactly one partition")

// produce expects no timestamps or headers back, since format v0 has none.
func (c *oldClient) produce(ctx context.Context, records []*kgo.Record) (carried []*kgo.Record, _ error) {
	var messages []byte
	for _, r := range records {
		messages = appendMessage(messages, r)
		carried = append(carried, &kgo.Record{Offset: r.Offset, Key: r.Key, Value: r.Value})
	}
	req := &kmsg.ProduceRequest{Acks: 1, TimeoutMillis: 5000, Topics: []kmsg.ProduceRequestTopic{{
		Topic:      c.topic,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Records: messages}},
	}}}
	var resp kmsg.ProduceResponse
	if err := exchange(ctx, c.conn, req, &resp); err != nil {
		return nil, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, errNotOnePartition
	}
	return carried, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

func (c *oldClient) poll(ctx context.Context) ([]*kgo.Record, error) {
	req := &kmsg.FetchRequest{ReplicaID: -1, MaxWaitMillis: 200, MinBytes: 1, Topics: []kmsg.FetchRequestTopic{{
		Topic:      c.topic,
		Partitions: []kmsg.FetchRequestTopicPartition{{FetchOffset: c.nextOffset, PartitionMaxBytes: 1 << 20}},
	}}}
	var resp kmsg.FetchResponse
	if err := exchange(ctx, c.conn, req, &resp); err != nil {
		return nil, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, errNotOnePartition
	}
	partition := resp.Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
		return nil, err
	}
	records, err := readMessages(partition.RecordBatches)
	c.nextOffset += int64(len(records))
	return records, err
}

func (c *oldClient) close() error { return c.conn.Close() }

// exchange sends a request and reads its reply, within ctx's deadline.
func exchange(ctx context.Context, conn net.Conn, req kmsg.Request, resp kmsg.Response) error {
	deadline, _ := ctx.Deadline()
	if err := conn.SetDeadline(deadline); err != nil {
		return err
	}
	frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID("old-client")).AppendRequest(nil, req, 0)
	if _, err := conn.Write(frame); err != nil {
		return err
	}
	var header struct{ Size, CorrelationID uint32 }
	if err := binary.Read(conn, binary.BigEndian, &header); err != nil {
		return err
	}
	body, err := io.ReadAll(io.LimitReader(conn, int64(header.Size)-4))
	if err != nil {
		return err
	}
	return resp.ReadFrom(body)
}

func appendMessage(dst []byte, r *kgo.Record) []byte {
	message := (&kmsg.MessageV0{Key: r.Key, Value: r.Value}).AppendTo(nil)
	binary.BigEndian.PutUint32(message[sizeAt:], uint32(len(message)-crcAt))
	binary.BigEndian.PutUint32(message[crcAt:], crc32.ChecksumIEEE(message[magicAt:]))
	return append(dst, message...)
}

// readMessages stops at a message that is cut short, as a reply's last may be.
func readMessages(data []byte) ([]*kgo.Record, error) {
	var records []*kgo.Record
	for len(data) >= crcAt {
		end := crcAt + int64(binary.BigEndian.Uint32(data[sizeAt:]))
		if end > int64(len(data)) {
			break
		}
		var m kmsg.MessageV0
		if err := m.ReadFrom(data[:end]); err != nil {
			return nil, fmt.Errorf("reading a v0 message: %w", err)
		}
		if m.Magic != 0 || m.Attributes != 0 || uint32(m.CRC) != crc32.ChecksumIEEE(data[magicAt:end]) {
			return nil, fmt.Errorf("offset %d is not an intact, uncompressed v0 message", m.Offset)
		}
		records = append(records, &kgo.Record{Offset: m.Offset, Key: m.Key, Value: m.Value})
		data = data[end:]
	}
	return records, nil
}
