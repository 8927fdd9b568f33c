"""Drives kafka-python. An argument such as 0.10.1 pins it to that Kafka release."""

import json
import sys
import time
from base64 import urlsafe_b64encode
from concurrent.futures import Future, ThreadPoolExecutor, wait

import kafka
from kafka.producer.future import FutureRecordMetadata

from driver import POLL_SECONDS, TIMEOUT_SECONDS, Config, Record, Session, acknowledged, security_protocol, serve

RELEASE = tuple(map(int, sys.argv[1].split("."))) if sys.argv[1:] else None


class UnsecuredJWT:
    def __init__(self, user: str) -> None:
        self.user = user

    def token(self) -> str:
        parts = [{"alg": "none"}, {"sub": self.user, "exp": int(time.time()) + 3600}]
        return "".join(urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def settings(config: Config) -> dict[str, object]:
    common: dict[str, object] = {
        "bootstrap_servers": config["bootstrap"],
        "client_id": config["clientId"],
        "api_version": RELEASE,
        "security_protocol": security_protocol(config),
    }
    if tls := config.get("tls"):
        common |= {"ssl_cafile": tls["ca"], "ssl_certfile": tls.get("cert"), "ssl_keyfile": tls.get("key")}
    if login := config.get("login"):
        common |= {
            "sasl_mechanism": login["mechanism"],
            "sasl_plain_username": login["user"],
            "sasl_plain_password": login["password"],
            "sasl_oauth_token_provider": UnsecuredJWT(login["user"]),
        }
    return common


class Producer(Session):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.sent: list[FutureRecordMetadata] = []
        self.producer = kafka.KafkaProducer(
            **settings(config),
            compression_type=None if config["codec"] == "none" else config["codec"],
            acks=0 if config.get("noAcks") else "all",
            retries=config.get("retries", 0),
        )

    def send(self, records: list[Record]) -> None:
        topic, partition = self.config["topic"], self.config["partition"]
        self.sent += [self.producer.send(topic, r.value, r.key, r.headers, partition, r.timestamp) for r in records]

    def flush(self) -> list[Record]:
        sent, self.sent = self.sent, []
        return [acknowledged(result.get(TIMEOUT_SECONDS).offset) for result in sent]

    def close(self) -> None:
        self.producer.close(TIMEOUT_SECONDS)


class Consumer(Session):
    """Has a thread of its own: whatever its timeout, a poll blocks until the group's other members poll too."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.thread = ThreadPoolExecutor(1)
        self.polling: Future[list[Record]] | None = None
        self.consumer = kafka.KafkaConsumer(
            **settings(config),
            group_id=config["group"] or None,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            fetch_max_wait_ms=100,
            heartbeat_interval_ms=200,
            session_timeout_ms=30_000,
            max_partition_fetch_bytes=config.get("fetchBytes", 1 << 20),
        )
        if config["group"]:
            self.consumer.subscribe([config["topic"]])
        else:
            partition = kafka.TopicPartition(config["topic"], config["partition"])
            self.consumer.assign([partition])
            self.consumer.seek(partition, 0)

    def poll(self) -> list[Record]:
        polling = self.polling or self.thread.submit(self._poll)
        self.polling = None if wait([polling], 2 * POLL_SECONDS).done else polling
        return [] if self.polling else polling.result()

    def _poll(self) -> list[Record]:
        return [
            Record(m.offset, -1 if m.timestamp is None else m.timestamp, m.key, m.value, m.headers)
            for messages in self.consumer.poll(POLL_SECONDS * 1000).values()
            for m in messages
        ]

    def commit(self) -> None:
        self.thread.submit(self.consumer.commit).result()

    def close(self) -> None:
        self.thread.submit(self.consumer.close).result()
        self.thread.shutdown()


if __name__ == "__main__":
    serve(Producer, Consumer)
