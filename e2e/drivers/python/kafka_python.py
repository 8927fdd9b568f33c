"""Drives kafka-python."""

import kafka
from kafka.producer.future import FutureRecordMetadata

from driver import POLL_SECONDS, TIMEOUT_SECONDS, Config, Record, Session, serve


class Producer(Session):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.sent: list[FutureRecordMetadata] = []
        self.producer = kafka.KafkaProducer(
            bootstrap_servers=config["bootstrap"],
            client_id=config["clientId"],
            compression_type=None if config["codec"] == "none" else config["codec"],
            acks="all",
        )

    def send(self, records: list[Record]) -> None:
        topic, partition = self.config["topic"], self.config["partition"]
        self.sent += [self.producer.send(topic, r.value, r.key, r.headers, partition, r.timestamp) for r in records]

    def flush(self) -> None:
        for result in self.sent:
            result.get(TIMEOUT_SECONDS)

    def close(self) -> None:
        self.producer.close(TIMEOUT_SECONDS)


class Consumer(Session):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.consumer = kafka.KafkaConsumer(
            bootstrap_servers=config["bootstrap"],
            client_id=config["clientId"],
            auto_offset_reset="earliest",
            fetch_max_wait_ms=100,
        )
        partition = kafka.TopicPartition(config["topic"], config["partition"])
        self.consumer.assign([partition])
        self.consumer.seek(partition, 0)

    def poll(self) -> list[Record]:
        return [
            Record(m.offset, -1 if m.timestamp is None else m.timestamp, m.key, m.value, m.headers)
            for messages in self.consumer.poll(POLL_SECONDS * 1000).values()
            for m in messages
        ]

    def close(self) -> None:
        self.consumer.close()


if __name__ == "__main__":
    serve(Producer, Consumer)
