"""Drives a consumer of the librdkafka whose path is the argument.

It calls the C API, since the bindings of old releases do not run on this Python.
"""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from itertools import count

from driver import POLL_SECONDS, TIMEOUT_SECONDS, Config, Record, Session, librdkafka_consumer_settings, serve

CONSUMER = 1  # rd_kafka_type_t


class Message(ctypes.Structure):
    _fields_ = [
        ("err", c_int),
        ("rkt", c_void_p),
        ("partition", c_int32),
        ("payload", c_void_p),
        ("len", c_size_t),
        ("key", c_void_p),
        ("key_len", c_size_t),
        ("offset", c_int64),
    ]


lib = ctypes.CDLL(sys.argv[1])
for name, result, arguments in [
    ("conf_new", c_void_p, []),
    ("conf_set", c_int, [c_void_p, c_char_p, c_char_p, c_char_p, c_size_t]),
    ("new", c_void_p, [c_int, c_void_p, c_char_p, c_size_t]),
    ("destroy", None, [c_void_p]),
    ("topic_new", c_void_p, [c_void_p, c_char_p, c_void_p]),
    ("topic_destroy", None, [c_void_p]),
    ("metadata", c_int, [c_void_p, c_int, c_void_p, c_void_p, c_int]),
    ("metadata_destroy", None, [c_void_p]),
    ("consume_start", c_int, [c_void_p, c_int32, c_int64]),
    ("consume_stop", c_int, [c_void_p, c_int32]),
    ("consume", POINTER(Message), [c_void_p, c_int32, c_int]),
    ("message_timestamp", c_int64, [c_void_p, c_void_p]),
    ("message_headers", c_int, [c_void_p, c_void_p]),
    ("header_get_all", c_int, [c_void_p, c_size_t, c_void_p, c_void_p, c_void_p]),
    ("message_destroy", None, [c_void_p]),
]:
    function = getattr(lib, "rd_kafka_" + name)
    function.restype, function.argtypes = result, arguments


def read(address: int | None, size: int) -> bytes | None:
    return None if address is None else ctypes.string_at(address, size)


def record(message: Message) -> Record:
    if message.err:
        raise RuntimeError(message.err, read(message.payload, message.len))
    headers = []
    handle, key, value, size = c_void_p(), c_char_p(), c_void_p(), c_size_t()
    if lib.rd_kafka_message_headers(byref(message), byref(handle)) == 0:
        for i in count():
            if lib.rd_kafka_header_get_all(handle, i, byref(key), byref(value), byref(size)):
                break
            headers.append(((key.value or b"").decode(), read(value.value, size.value)))
    timestamp = lib.rd_kafka_message_timestamp(byref(message), None)
    return Record(message.offset, timestamp, read(message.key, message.key_len), read(message.payload, message.len), headers)


class Consumer(Session):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        settings = {"bootstrap.servers": config["bootstrap"], "client.id": config["clientId"], "log_level": 4}
        conf, error = lib.rd_kafka_conf_new(), ctypes.create_string_buffer(512)
        for key, value in (settings | librdkafka_consumer_settings(config)).items():
            if lib.rd_kafka_conf_set(conf, key.encode(), str(value).encode(), error, len(error)):
                raise ValueError(error.value)
        self.client = lib.rd_kafka_new(CONSUMER, conf, error, len(error))
        if not self.client:
            raise ValueError(error.value)
        self.topic = lib.rd_kafka_topic_new(self.client, config["topic"].encode(), None)
        # Otherwise the first fetch waits for a timer that fires once a second.
        metadata = c_void_p()
        if code := lib.rd_kafka_metadata(self.client, 0, self.topic, byref(metadata), TIMEOUT_SECONDS * 1000):
            raise RuntimeError(f"Metadata: error {code}")
        lib.rd_kafka_metadata_destroy(metadata)
        if lib.rd_kafka_consume_start(self.topic, config["partition"], 0):
            raise RuntimeError("the consumer did not start")

    def poll(self) -> list[Record]:
        records = []
        while message := lib.rd_kafka_consume(self.topic, self.config["partition"], int(POLL_SECONDS * 1000)):
            try:
                records.append(record(message.contents))
            finally:
                lib.rd_kafka_message_destroy(message)
        return records

    def close(self) -> None:
        lib.rd_kafka_consume_stop(self.topic, self.config["partition"])
        lib.rd_kafka_topic_destroy(self.topic)
        lib.rd_kafka_destroy(self.client)


if __name__ == "__main__":
    serve(Session, Consumer)
