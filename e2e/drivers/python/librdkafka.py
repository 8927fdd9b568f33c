"""Drives librdkafka, through confluent-kafka."""

import sys
from contextlib import suppress

import confluent_kafka as kafka

from driver import POLL_SECONDS, TIMEOUT_SECONDS, Config, Record, Session, acknowledged, librdkafka_consumer_settings, security_protocol, serve


def settings(config: Config) -> dict[str, str | int]:
    common: dict[str, str | int] = {
        "bootstrap.servers": config["bootstrap"],
        "client.id": config["clientId"],
        "log_level": 4,
        "security.protocol": security_protocol(config),
    }
    if tls := config.get("tls"):
        common["ssl.ca.location"] = tls["ca"]
        if "cert" in tls:
            common |= {"ssl.certificate.location": tls["cert"], "ssl.key.location": tls["key"]}
    if login := config.get("login"):
        common["sasl.mechanism"] = login["mechanism"]
        if login["mechanism"] == "OAUTHBEARER":
            common["enable.sasl.oauthbearer.unsecure.jwt"] = True
            common["sasl.oauthbearer.config"] = "principal=" + login["user"]
        else:
            common |= {"sasl.username": login["user"], "sasl.password": login["password"]}
    return common


class Producer(Session):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        own = settings(config) | {
            "compression.type": config["codec"],
            "enable.idempotence": config["idempotent"],
            "acks": 0 if config.get("noAcks") else -1,
            "max.in.flight": 5 if config["idempotent"] else 1,
            "message.timeout.ms": TIMEOUT_SECONDS * 1000,
        }
        if config.get("eager"):
            own |= {"linger.ms": 0, "batch.num.messages": 1}
            if not config["idempotent"]:
                del own["max.in.flight"]
                own["retries"] = 0
        if config["transactionalId"]:
            own["transactional.id"] = config["transactionalId"]
        self.failures: list[kafka.KafkaError] = []
        self.delivered: list[Record] = []
        self.producer = kafka.Producer(own | {"error_cb": self._failed})
        # Otherwise the first record waits for a timer that fires once a second.
        self._await_topic()
        if config["transactionalId"]:
            self.producer.init_transactions(TIMEOUT_SECONDS)

    def _await_topic(self) -> None:
        """Gives up at a refused login, which the library would retry until its time is out."""
        for _ in range(TIMEOUT_SECONDS):
            with suppress(kafka.KafkaException):
                self.producer.list_topics(self.config["topic"], 1)
                return
            self.producer.poll(0)
            if self.failures:
                return

    def _failed(self, error: kafka.KafkaError) -> None:
        print(error, file=sys.stderr)
        if error.code() == kafka.KafkaError._AUTHENTICATION and "Disconnected" not in error.str():
            self.failures.append(error)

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

    def _delivered(self, error: kafka.KafkaError | None, message: kafka.Message) -> None:
        if error:
            self.failures.append(error)
        elif message.offset() is not None:  # With acks=0 there is none.
            self.delivered.append(acknowledged(message.offset()))

    def flush(self) -> list[Record]:
        if not self.failures:
            self.producer.flush()
        if self.failures:
            raise kafka.KafkaException(self.failures[0])
        delivered, self.delivered = self.delivered, []
        return delivered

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
            | librdkafka_consumer_settings(config)
            | {
                "group.id": config["group"] or "unused",  # The library insists on one.
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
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
