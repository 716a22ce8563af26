"""Topics and transactions as Kafka keeps them, for kafka_broker.py. The caller holds the one lock."""

import struct
import time
from bisect import bisect_right
from dataclasses import dataclass, field

INVALID_PRODUCER_EPOCH = 47
INVALID_TXN_STATE = 48
MESSAGE_TOO_LARGE = 10


def crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


@dataclass
class Partition:
    starts: list[int] = field(default_factory=list)
    batches: list[bytes] = field(default_factory=list)
    end: int = 0
    # The first offset of each producer's open transaction.
    open: dict[int, int] = field(default_factory=dict)
    # Producer, first offset and last offset.
    aborted: list[tuple[int, int, int]] = field(default_factory=list)

    def stable_end(self) -> int:
        return min(self.open.values(), default=self.end)

    def append(self, batch: bytes) -> int:
        start = self.end
        self.starts.append(start)
        self.batches.append(struct.pack(">q", start) + batch[8:])
        self.end += struct.unpack_from(">i", batch, 23)[0] + 1
        return start

    def end_transaction(self, producer: int, epoch: int, commits: bool) -> None:
        record = b"\x20\x00\x00\x00\x08" + struct.pack(">hh", 0, commits) + b"\x0c" + bytes(7)
        body = struct.pack(">hiqqqhii", 0x30, 0, 0, 0, producer, epoch, -1, 1) + record
        offset = self.append(struct.pack(">qiibI", 0, len(body) + 9, 0, 2, crc32c(body)) + body)
        first = self.open.pop(producer, None)
        if first is not None and not commits:
            self.aborted.append((producer, first, offset))

    def read(self, offset: int, end: int, room: int) -> bytes:
        found: list[bytes] = []
        place = bisect_right(self.starts, offset) - 1
        while offset < end and place < len(self.starts) and self.starts[place] < end and room > 0:
            found.append(self.batches[place])
            room, place = room - len(found[-1]), place + 1
        return b"".join(found)


@dataclass
class Topic:
    partitions: list[Partition]
    config: dict[str, str]


@dataclass
class Producer:
    id: int
    epoch: int = -1
    timeout: float = 0
    begun: float = 0
    enrolled: list[Partition] = field(default_factory=list)

    def finish(self, commits: bool) -> None:
        for partition in self.enrolled:
            partition.end_transaction(self.id, self.epoch, commits)
        self.enrolled = []

    def fence(self) -> None:
        self.finish(commits=False)
        self.epoch += 1


@dataclass
class Cluster:
    fences: bool
    topics: dict[str, Topic] = field(default_factory=dict)
    producers: list[Producer] = field(default_factory=list)
    by_name: dict[str, Producer] = field(default_factory=dict)

    def expire(self) -> None:
        for producer in self.producers:
            if producer.enrolled and time.monotonic() > producer.begun + producer.timeout:
                producer.fence()

    def start_producer(self, name: str, timeout: float, known_as: tuple[int, int]) -> Producer | None:
        """One that asks for a new epoch must be the present one."""
        if known_as[0] >= 0:
            producer = self.producers[known_as[0]]
            if producer.epoch != known_as[1]:
                return None
        elif name in self.by_name and self.fences:
            producer = self.by_name[name]
        else:
            producer = self.by_name[name] = Producer(len(self.producers))
            self.producers.append(producer)
        producer.fence()
        producer.timeout = timeout
        return producer

    def check(self, producer: int, epoch: int) -> int:
        return 0 if self.producers[producer].epoch == epoch else INVALID_PRODUCER_EPOCH

    def produce(self, topic: Topic, partition: Partition, batch: bytes) -> tuple[int, int]:
        """An error code and an offset."""
        producer, epoch = struct.unpack_from(">qh", batch, 43)
        if len(batch) > int(topic.config.get("max.message.bytes", 1048588)):
            return MESSAGE_TOO_LARGE, -1
        if producer >= 0:
            if error := self.check(producer, epoch):
                return error, -1
            if not any(enrolled is partition for enrolled in self.producers[producer].enrolled):
                return INVALID_TXN_STATE, -1
            partition.open.setdefault(producer, partition.end)
        return 0, partition.append(batch)
