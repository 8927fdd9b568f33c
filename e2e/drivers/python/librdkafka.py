"""Drives librdkafka, through confluent-kafka."""

import confluent_kafka as kafka

from driver import POLL_SECONDS, TIMEOUT_SECONDS, Config, Record, Session, serve


def settings(config: Config) -> dict[str, str | int]:
    return {"bootstrap.servers": config["bootstrap"], "client.id": config["clientId"], "log_level": 4}


class Producer(Session):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        own = settings(config) | {
            "compression.type": config["codec"],
            "enable.idempotence": config["idempotent"],
            "max.in.flight": 5 if config["idempotent"] else 1,
            "message.timeout.ms": TIMEOUT_SECONDS * 1000,
        }
        if config["transactionalId"]:
            own["transactional.id"] = config["transactionalId"]
        self.failures: list[kafka.KafkaError] = []
        self.producer = kafka.Producer(own)
        # Otherwise the first record waits for a timer that fires once a second.
        self.producer.list_topics(config["topic"], TIMEOUT_SECONDS)
        if config["transactionalId"]:
            self.producer.init_transactions(TIMEOUT_SECONDS)

    def send(self, records: list[Record]) -> None:
        for r in records:
            self.producer.produce(
                self.config["topic"],
                partition=self.config["partition"],
                timestamp=r.timestamp,
                key=r.key,
                value=r.value,
                headers=r.headers,
                on_delivery=self._delivered,
            )

    def _delivered(self, error: kafka.KafkaError | None, _: kafka.Message) -> None:
        if error:
            self.failures.append(error)

    def flush(self) -> None:
        self.producer.flush()
        if self.failures:
            raise kafka.KafkaException(self.failures[0])

    def begin(self) -> None:
        self.producer.begin_transaction()

    def commit(self) -> None:
        self.producer.commit_transaction(TIMEOUT_SECONDS)

    def abort(self) -> None:
        self.producer.abort_transaction(TIMEOUT_SECONDS)

    def close(self) -> None:
        del self.producer


class Consumer(Session):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.consumer = kafka.Consumer(
            settings(config)
            | {
                "group.id": config["group"] or "unused",  # The library insists on one.
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "isolation.level": "read_committed" if config["readCommitted"] else "read_uncommitted",
                "check.crcs": True,
                "fetch.wait.max.ms": 100,
                "fetch.error.backoff.ms": 100,
                "heartbeat.interval.ms": 200,
            }
        )
        if config["group"]:
            self.consumer.subscribe([config["topic"]])
        else:
            self.consumer.list_topics(config["topic"], TIMEOUT_SECONDS)
            self.consumer.assign([kafka.TopicPartition(config["topic"], config["partition"], 0)])

    def poll(self) -> list[Record]:
        records = []
        for m in self.consumer.consume(1000, POLL_SECONDS):
            if m.error():
                raise kafka.KafkaException(m.error())
            kind, timestamp = m.timestamp()
            if kind == kafka.TIMESTAMP_NOT_AVAILABLE:
                timestamp = -1
            records.append(Record(m.offset(), timestamp, m.key(), m.value(), m.headers() or []))
        return records

    def commit(self) -> None:
        self.consumer.commit(asynchronous=False)

    def close(self) -> None:
        self.consumer.close()


if __name__ == "__main__":
    serve(Producer, Consumer)
