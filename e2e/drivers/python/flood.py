"""Runs many librdkafka producers with default settings, and prints a line for each thing that happens to one."""

import sys
import time
from functools import partial
from pathlib import Path

import confluent_kafka as kafka

LIFETIME_SECONDS = 600


def failed(index: int, error: kafka.KafkaError) -> None:
    print(error, file=sys.stderr)
    if error.code() == kafka.KafkaError._TRANSPORT:
        print("closed", index, flush=True)


def delivered(index: int, error: kafka.KafkaError | None, _: kafka.Message) -> None:
    print("refused" if error else "acknowledged", index, error or "", flush=True)


def main(bootstrap: str, client_id: str, topic: str, value_file: str, count: str, writes: str) -> None:
    value = Path(value_file).read_bytes()
    settings = {"bootstrap.servers": bootstrap, "client.id": client_id, "log_level": 4}
    producers = []
    for index in range(int(count)):
        producers.append(kafka.Producer(settings | {"error_cb": partial(failed, index)}))
        producers[-1].list_topics(topic, 60)
    print("ready", flush=True)
    for _ in range(int(writes)):
        for index, producer in enumerate(producers):
            producer.produce(topic, value, partition=0, on_delivery=partial(delivered, index))
    end = time.monotonic() + LIFETIME_SECONDS
    while time.monotonic() < end:
        for producer in producers:
            producer.poll(0)
        time.sleep(0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
