"""What the Python drivers share. See e2e/internal/client for the protocol."""

import json
import sys
import traceback
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import NamedTuple, NotRequired, TypedDict

POLL_SECONDS = 0.02
TIMEOUT_SECONDS = 40


class TLS(TypedDict):
    ca: str
    cert: NotRequired[str]
    key: NotRequired[str]


class Login(TypedDict):
    mechanism: str
    user: str
    password: str


class Config(TypedDict):
    bootstrap: str
    clientId: str
    topic: str
    partition: int
    codec: str
    idempotent: bool
    transactionalId: str
    readCommitted: bool
    group: str
    fetchBytes: NotRequired[int]
    replyBytes: NotRequired[int]
    retries: NotRequired[int]
    noAcks: NotRequired[bool]
    eager: NotRequired[bool]
    tls: NotRequired[TLS]
    login: NotRequired[Login]


def security_protocol(config: Config) -> str:
    return ("SASL_" if "login" in config else "") + ("SSL" if "tls" in config else "PLAINTEXT")


def librdkafka_consumer_settings(config: Config) -> dict[str, str | int]:
    settings: dict[str, str | int] = {
        "isolation.level": "read_committed" if config["readCommitted"] else "read_uncommitted",
        "check.crcs": True,
        "fetch.wait.max.ms": 100,
        "fetch.error.backoff.ms": 100,
    }
    if limit := config.get("replyBytes"):
        # The library allows no less room for a reply's headers.
        settings |= {"fetch.max.bytes": limit, "receive.message.max.bytes": limit + 512}
    return settings


class Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]


def acknowledged(offset: int) -> Record:
    return Record(offset, 0, None, None, [])


class JSONHeader(TypedDict):
    key: str
    value: str | None


class JSONRecord(TypedDict):
    offset: int
    timestamp: int
    key: str | None
    value: str | None
    headers: NotRequired[list[JSONHeader]]


class Session:
    """A producer or a consumer, with a method for each op that it supports."""

    def __init__(self, config: Config) -> None:
        self.config = config


def serve(producer: type[Session], consumer: type[Session]) -> None:
    """Answers requests until the end of the input."""
    kinds = {"producer": producer, "consumer": consumer}
    sessions: dict[int, Session] = {}
    # Under PYTHONUNBUFFERED, sys.stdout drops the rest of a write that a signal cuts short.
    replies = open(sys.stdout.fileno(), "w", closefd=False)
    for line in sys.stdin:
        request = json.loads(line)
        op, session = request["op"], request["session"]
        try:
            records = None
            if op in kinds:
                sessions[session] = kinds[op](request["config"])
            else:
                method: Callable[..., list[Record] | None] = getattr(sessions[session], op)
                records = method([_from_json(r) for r in request["records"]]) if op == "send" else method()
            if op == "close":
                del sessions[session]
            reply = json.dumps({"records": [_to_json(r) for r in records or []]})
        except Exception as error:
            traceback.print_exc()
            reply = json.dumps({"error": repr(error)})
        print(reply, file=replies, flush=True)


def _from_json(r: JSONRecord) -> Record:
    headers = [(h["key"], _decode(h["value"])) for h in r.get("headers", [])]
    return Record(r["offset"], r["timestamp"], _decode(r["key"]), _decode(r["value"]), headers)


def _to_json(r: Record) -> JSONRecord:
    return {
        "offset": r.offset,
        "timestamp": r.timestamp,
        "key": _encode(r.key),
        "value": _encode(r.value),
        "headers": [{"key": key, "value": _encode(value)} for key, value in r.headers],
    }


def _decode(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)


def _encode(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()
