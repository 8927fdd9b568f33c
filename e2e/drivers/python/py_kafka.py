"""Drives a consumer of pykafka, pinned to Kafka 0.10.1 and told that topics may be compacted."""

import time

import pykafka

from driver import POLL_SECONDS, Config, Record, Session, serve


class Consumer(Session):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        client = pykafka.KafkaClient(config["bootstrap"], broker_version="0.10.1")
        topic = client.topics[config["topic"]]
        self.consumer = topic.get_simple_consumer(
            partitions=[topic.partitions[config["partition"]]],
            compacted_topic=True,
            fetch_message_max_bytes=config.get("fetchBytes", 1 << 20),
        )

    def poll(self) -> list[Record]:
        time.sleep(POLL_SECONDS)  # Its threads fetch meanwhile.
        records = []
        while (m := self.consumer.consume(block=False)) is not None:
            records.append(Record(m.offset, m.timestamp if m.protocol_version else -1, m.partition_key, m.value, []))
        return records

    def close(self) -> None:
        self.consumer.stop()


if __name__ == "__main__":
    serve(Session, Consumer)
