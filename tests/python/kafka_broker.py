"""One Kafka broker in memory, for what librdkafka's mock cluster lacks: fencing, hiding what is not committed, making
topics, size limits, TLS and SASL. It has never been compared with Kafka, and does not drop repeated batches.

It prints its port, and ends when standard input closes. While FOLDER has a file `no-commits`, it drops the connection
of any producer that tries to end a transaction. While it has a file `no-start` with a transactional id, it drops that
of a producer that starts under the id, and makes the file `refused`.
"""

import argparse
import base64
import hashlib
import hmac
import os
import socket
import ssl
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from kafka_log import INVALID_PRODUCER_EPOCH, Cluster, Partition, Topic

API_VERSIONS, INIT_PRODUCER_ID, END_TXN, SASL_HANDSHAKE, SASL_AUTHENTICATE = 18, 22, 26, 17, 36
UNKNOWN_TOPIC, UNSUPPORTED_VERSION, TOPIC_EXISTS, SASL_FAILED = 3, 35, 36, 58
THROTTLE = bytes(4)
NO_TEXT = b"\xff\xff"


def pack(layout: str, *values: int) -> bytes:
    return struct.pack(">" + layout, *values)


def text(value: str) -> bytes:
    return pack("h", len(value.encode())) + value.encode()


def blob(value: bytes) -> bytes:
    return pack("i", len(value)) + value


def array(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return pack("i", len(listed)) + b"".join(listed)


class Request:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, size: int) -> bytes:
        self.at += max(size, 0)
        return self.data[self.at - max(size, 0) : self.at]

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(">" + layout, self.take(struct.calcsize(">" + layout)))

    def number(self, layout: str) -> int:
        return int(self.numbers(layout)[0])

    def text(self) -> str:
        return self.take(self.number("h")).decode()

    def blob(self) -> bytes:
        return self.take(self.number("i"))

    def each(self) -> range:
        return range(self.number("i"))


class Connection:
    def __init__(self, options: argparse.Namespace, cluster: Cluster, changed: threading.Condition, port: int) -> None:
        self.options, self.cluster, self.changed = options, cluster, changed
        self.address = text("localhost") + pack("i", port)
        self.is_admitted = options.password is None
        self.mechanism, self.scram = "", b""
        # By key: the one version that is understood, and its handler.
        self.handlers: dict[int, tuple[int, Callable[[Request], bytes]]] = {
            0: (3, self.produce),
            1: (4, self.fetch),
            2: (2, self.list_offsets),
            3: (4, self.metadata),
            10: (1, lambda _: THROTTLE + pack("h", 0) + NO_TEXT + pack("i", 1) + self.address),
            SASL_HANDSHAKE: (1, self.handshake),
            API_VERSIONS: (0, lambda _: pack("h", 0) + self.versions()),
            19: (4, self.create_topics),
            20: (1, self.delete_topics),
            INIT_PRODUCER_ID: (3, self.init_producer),
            24: (0, self.add_partitions),
            END_TXN: (0, self.end_transaction),
            32: (0, self.describe_configs),
            SASL_AUTHENTICATE: (0, self.authenticate),
        }

    def serve(self, peer: socket.socket, tls: ssl.SSLContext | None) -> None:
        try:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer = tls.wrap_socket(peer, server_side=True) if tls else peer
            with peer, peer.makefile("rb") as stream:
                while 0 < (size := int.from_bytes(stream.read(4))) < 1 << 27 and len(data := stream.read(size)) == size:
                    time.sleep(size / self.options.bytes_per_second)
                    peer.sendall(blob(data[4:8] + self.answer(Request(data))))
        except OSError:
            pass

    def answer(self, request: Request) -> bytes:
        key, version, _ = request.numbers("hhi")
        request.text()
        is_allowed = self.is_admitted or key in (API_VERSIONS, SASL_HANDSHAKE, SASL_AUTHENTICATE)
        if not is_allowed or (key == END_TXN and (self.options.folder / "no-commits").exists()):
            raise ConnectionError
        if key == API_VERSIONS and version > 0:
            return pack("h", UNSUPPORTED_VERSION) + self.versions()
        with self.changed:
            self.cluster.expire()
            return self.handlers[key][1](request)

    def versions(self) -> bytes:
        return array(pack("hhh", key, 0, version) for key, (version, _) in self.handlers.items())

    def by_partition(self, request: Request, answer: Callable[[Topic, Partition], bytes]) -> bytes:
        def of_topic(name: str) -> bytes:
            topic = self.cluster.topics[name]
            places = (request.number("i") for _ in request.each())
            return text(name) + array(pack("i", place) + answer(topic, topic.partitions[place]) for place in places)

        return array(of_topic(request.text()) for _ in request.each())

    def produce(self, request: Request) -> bytes:
        request.text(), request.numbers("hi")
        self.changed.notify_all()
        answer = self.by_partition(
            request, lambda topic, partition: pack("hqq", *self.cluster.produce(topic, partition, request.blob()), -1)
        )
        return answer + THROTTLE

    def fetch(self, request: Request) -> bytes:
        _, wait, _, _, isolated = request.numbers("iiiib")
        isolated, start, found = isolated and not self.options.no_isolation, request.at, []

        def of_partition(_: Topic, partition: Partition) -> bytes:
            offset, room = request.numbers("qi")
            end = partition.stable_end() if isolated else partition.end
            aborted = (pack("qq", who, first) for who, first, last in partition.aborted if isolated and last >= offset)
            found.append(partition.read(offset, end, room))
            return pack("hqq", 0, partition.end, end) + array(aborted) + blob(found[-1])

        answer = self.by_partition(request, of_partition)
        if not any(found):
            self.changed.wait(wait / 1000)
            request.at = start
            answer = self.by_partition(request, of_partition)
        return THROTTLE + answer

    def list_offsets(self, request: Request) -> bytes:
        isolated = request.numbers("ib")[1] and not self.options.no_isolation

        def of_partition(_: Topic, partition: Partition) -> bytes:
            end = partition.stable_end() if isolated else partition.end
            return pack("hqq", 0, -1, end if request.number("q") == -1 else 0)

        return THROTTLE + self.by_partition(request, of_partition)

    def metadata(self, request: Request) -> bytes:
        def of_topic(name: str) -> bytes:
            count = len(self.cluster.topics[name].partitions) if name in self.cluster.topics else 0
            partitions = array(pack("hiiiiii", 0, place, 1, 1, 1, 1, 1) for place in range(count))
            return pack("h", 0 if count else UNKNOWN_TOPIC) + text(name) + b"\0" + partitions

        count = request.number("i")
        names = list(self.cluster.topics) if count < 0 else [request.text() for _ in range(count)]
        brokers = array([pack("i", 1) + self.address + NO_TEXT])
        return THROTTLE + brokers + text("tests") + pack("i", 1) + array(map(of_topic, names))

    def create_topics(self, request: Request) -> bytes:
        def create(name: str) -> bytes:
            count, _, _ = request.numbers("ihi")
            topic = Topic([Partition() for _ in range(count)], {request.text(): request.text() for _ in request.each()})
            is_new = self.cluster.topics.setdefault(name, topic) is topic
            return text(name) + pack("h", 0 if is_new else TOPIC_EXISTS) + NO_TEXT

        return THROTTLE + array(create(request.text()) for _ in request.each())

    def delete_topics(self, request: Request) -> bytes:
        def delete(name: str) -> bytes:
            return text(name) + pack("h", 0 if self.cluster.topics.pop(name, None) else UNKNOWN_TOPIC)

        return THROTTLE + array(delete(request.text()) for _ in request.each())

    def describe_configs(self, request: Request) -> bytes:
        kind, name = request.numbers("ib")[1], request.text()
        config = {"cleanup.policy": "delete"} | self.cluster.topics[name].config
        entries = array(text(key) + text(value) + bytes(3) for key, value in config.items())
        return THROTTLE + array([pack("h", 0) + NO_TEXT + pack("b", kind) + text(name) + entries])

    def init_producer(self, request: Request) -> bytes:
        name = request.take(request.numbers("bB")[1] - 1).decode()
        if (switch := self.options.folder / "no-start").exists() and switch.read_text() == name:
            switch.with_name("refused").touch()
            raise ConnectionError
        timeout, known_id, known_epoch = request.numbers("iqh")
        producer = self.cluster.start_producer(name, timeout / 1000, (known_id, known_epoch))
        self.changed.notify_all()
        answer = (0, producer.id, producer.epoch) if producer else (INVALID_PRODUCER_EPOCH, -1, -1)
        return b"\0" + THROTTLE + pack("hqh", *answer) + b"\0"

    def add_partitions(self, request: Request) -> bytes:
        _, (number, epoch) = request.text(), request.numbers("qh")
        producer, error = self.cluster.producers[number], self.cluster.check(number, epoch)

        def enrol(_: Topic, partition: Partition) -> bytes:
            if not error:
                producer.begun = producer.begun if producer.enrolled else time.monotonic()
                producer.enrolled.append(partition)
            return pack("h", error)

        return THROTTLE + self.by_partition(request, enrol)

    def end_transaction(self, request: Request) -> bytes:
        _, (number, epoch, commits) = request.text(), request.numbers("qh?")
        if not (error := self.cluster.check(number, epoch)):
            self.cluster.producers[number].finish(commits)
            self.changed.notify_all()
        return THROTTLE + pack("h", error)

    def handshake(self, request: Request) -> bytes:
        self.mechanism = request.text()
        return pack("h", 0) + array([text(self.mechanism)])

    def authenticate(self, request: Request) -> bytes:
        said, password, answer = request.blob(), self.options.password.encode(), b""
        algorithm = "sha" + self.mechanism[-3:]
        if self.mechanism == "PLAIN":
            self.is_admitted = said.split(b"\0")[2] == password
        elif not self.scram:
            answer = b"r=" + said.rpartition(b"r=")[2] + b"server,s=c2FsdA==,i=4096"
            self.scram = said[3:] + b"," + answer + b","
            return pack("h", 0) + NO_TEXT + blob(answer)
        else:
            without_proof, _, proof = said.rpartition(b",p=")
            message, salted = self.scram + without_proof, hashlib.pbkdf2_hmac(algorithm, password, b"salt", 4096)
            client, server = (hmac.digest(salted, name, algorithm) for name in (b"Client Key", b"Server Key"))
            signature = hmac.digest(hashlib.new(algorithm, client).digest(), message, algorithm)
            self.is_admitted = base64.b64decode(proof) == bytes(a ^ b for a, b in zip(client, signature, strict=True))
            answer = b"v=" + base64.b64encode(hmac.digest(server, message, algorithm))
        if not self.is_admitted:
            return pack("h", SASL_FAILED) + text("Authentication failed") + blob(b"")
        return pack("h", 0) + NO_TEXT + blob(answer)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--password", help="asks for SASL")
    parser.add_argument("--tls", action="store_true", help="with certificate.pem and key.pem from the folder")
    parser.add_argument("--bytes-per-second", type=float, default=float("inf"))
    parser.add_argument("--no-fencing", action="store_true")
    parser.add_argument("--no-isolation", action="store_true", help="shows every reader what is not committed")
    options, tls = parser.parse_args(), None
    if options.tls:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(options.folder / "certificate.pem", options.folder / "key.pem")
    listener = socket.create_server(("127.0.0.1", 0))
    cluster, changed, port = Cluster(not options.no_fencing), threading.Condition(), listener.getsockname()[1]

    def accept() -> None:
        while True:
            connection = Connection(options, cluster, changed, port)
            threading.Thread(target=connection.serve, args=(listener.accept()[0], tls), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    print(port, flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
