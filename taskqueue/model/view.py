"""A task as one read of the store saw it."""

import json
from typing import Any

Record = dict[str, Any]
"""The stored form of a task. Absent fields are left out; times are Redis's, in milliseconds."""

FINAL_STATES = frozenset({"SUCCESS", "FAILURE", "REVOKED"})


class TaskView:
    __slots__ = ("dropped", "heard", "live", "now", "record", "served", "size", "tail")

    def __init__(self, reply: list[Any]) -> None:
        record, now, head, start, size, heard, live, tail, served = reply
        self.record: Record = json.loads(record.decode())
        self.now: int = now
        self.size: int = size
        self.dropped: int = start - head
        self.heard: int = heard
        self.live: dict[str, Any] = json.loads(live.decode())
        self.tail: bytes = tail
        self.served = bool(served)

    @property
    def task_id(self) -> str:
        task_id: str = self.record["id"]
        return task_id

    @property
    def final(self) -> bool:
        return self.record["state"] in FINAL_STATES
