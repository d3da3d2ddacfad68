"""The index of stored inputs and artifacts, and the relay for log files. See lua/lib/content.lua."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from taskqueue.errors import TaskQueueError
from taskqueue.store.store import Store

IN_REDIS = "redis"
"""The place of content that is not under a `files_url`."""
_BATCH = 500


class Upload:
    """Whatever it finds or stores cannot be deleted until it is closed, or has been silent for an hour."""

    def __init__(self, store: Store, place: str, root: str) -> None:
        self._store, self._root = store, root
        self._names = {"place": place, "root": root[:12], "upload": os.urandom(8).hex()}

    def over(self, store: Store) -> Self:
        """The same upload, through another connection."""
        other = copy.copy(self)
        other._store = store
        return other

    async def root_is_stored(self) -> bool | None:
        """None while another upload is sending the same tree."""
        lacking = await self._store.run("content_find", self._names | {"first": True}, self._root)
        return None if lacking is None else not lacking

    async def lacking(self, ids: Sequence[str]) -> list[str]:
        found: list[bytes] = []
        for start in range(0, len(ids), _BATCH):
            found += await self._store.run("content_find", self._names, " ".join(ids[start : start + _BATCH]))
        return [each.decode() for each in found]

    async def announce(self, objects: Sequence[str]) -> None:
        await self._store.run("content_announce", self._names, *objects)

    async def put(self, field: Literal["data", "object", "children"], nodes: Mapping[str, bytes | str]) -> bool:
        """False if the upload has lapsed, and must start again."""
        flat = [part for pair in nodes.items() for part in pair]
        return bool(await self._store.run("content_put", self._names | {"field": field}, *flat))

    async def close(self, *, keep: bool = False) -> None:
        await self._store.run("content_close", self._names | {"keep": keep})

    async def hand_to(self, task_id: str, token: str) -> None:
        await self._store.run("content_close", self._names | {"id": task_id, "token": token, "tree": self._root})


async def read(store: Store, place: str, field: str, ids: Sequence[str]) -> list[bytes | None]:
    found: list[bytes | None] = []
    for start in range(0, len(ids), _BATCH):
        keys = [f"{store.prefix}content:{place}:{each}" for each in ids[start : start + _BATCH]]
        found += await store.commands([("HGET", key, field) for key in keys])
    return found


async def room(store: Store) -> int | None:
    """The bytes that content may still take in Redis, if there is a limit. A tenth is left for running tasks."""
    try:
        (text,) = await store.commands([("INFO", "memory")])
    except TaskQueueError:
        return None  # Some hosts forbid INFO. Redis still refuses a write past its limit.
    info = dict(line.split(":", 1) for line in text.decode().splitlines() if ":" in line)
    if not (limit := int(info.get("maxmemory", 0))):
        return None
    return max(limit * 9 // 10 - int(info["used_memory"]) + int(info.get("mem_not_counted_for_evict", 0)), 0)


async def trash(store: Store, place: str, emptied: Sequence[str]) -> list[str]:
    """The objects to delete, after those already `emptied`."""
    return [each.decode() for each in await store.run("content_trash", {"place": place, "emptied": emptied})]


async def ask_for_log(store: Store, owner: str, task_id: str, piece: Mapping[str, Any], seconds: float) -> bytes | None:
    """The worker's answer, or None if it gives none in time. This blocks the store's connection."""
    request = os.urandom(8).hex()
    await store.run("log_ask", {"owner": owner, "id": task_id, "request": {"id": request, **piece}})
    (reply,) = await store.commands([("BLPOP", f"{store.prefix}log_piece:{request}", seconds)], blocks_for=seconds)
    return bytes(reply[1]) if reply else None


async def answer_with_log(store: Store, request: str, answer: bytes) -> None:
    await store.run("log_answer", {"request": request}, answer)
