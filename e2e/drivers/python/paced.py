"""Runs one librdkafka producer with linger.ms=0 at a steady rate.

Each line of input is a JSON list of values in base64. It is answered with each one's offset, and how long that took to come.
"""

import json
import sys
import time
from base64 import b64decode
from functools import partial
from queue import SimpleQueue
from threading import Thread

import confluent_kafka as kafka

TIMEOUT_SECONDS = 40

Report = tuple[int, kafka.KafkaError | None, int, int]


def write(producer: kafka.Producer, topic: str, rate: float, values: list[bytes]) -> list[dict[str, int]]:
    reports: SimpleQueue[Report] = SimpleQueue()

    def delivered(index: int, sent: int, error: kafka.KafkaError | None, message: kafka.Message) -> None:
        reports.put((index, error, message.offset(), time.monotonic_ns() - sent))

    start = time.monotonic()
    for index, value in enumerate(values):
        time.sleep(max(0, start + index / rate - time.monotonic()))
        producer.produce(topic, value, partition=0, on_delivery=partial(delivered, index, time.monotonic_ns()))

    acks = []
    for _, error, offset, nanos in sorted(reports.get(timeout=TIMEOUT_SECONDS) for _ in values):
        if error:
            raise kafka.KafkaException(error)
        acks.append({"offset": offset, "nanos": nanos})
    return acks


def poll(producer: kafka.Producer) -> None:
    """Has a thread of its own, so that a report is timed as it comes."""
    while True:
        producer.poll(1)


def main(bootstrap: str, topic: str, rate: str) -> None:
    producer = kafka.Producer({"bootstrap.servers": bootstrap, "linger.ms": 0, "log_level": 4})
    producer.list_topics(topic, TIMEOUT_SECONDS)
    Thread(target=poll, args=[producer], daemon=True).start()
    for line in sys.stdin:
        values = [b64decode(value) for value in json.loads(line)]
        print(json.dumps(write(producer, topic, float(rate), values)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
