"""The fleet as a whole: workers, agents, limits, events and counts."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from taskqueue.model.replies import Event
from taskqueue.model.status import STATUS_OF_SHELF, timestamp
from taskqueue.model.view import TaskView
from taskqueue.store.store import Store
from taskqueue.store.tasks import catch_up

EVENTS_CHANNEL = "events"
"""Wakes whenever a task changes status or a session changes."""
WORKERS_CHANNEL = "workers"
"""Wakes whenever a worker joins or leaves."""


class QueueLoad(NamedTuple):
    depth: int
    oldest_seconds: float


class Statistics(NamedTuple):
    tasks: dict[str, int]
    """By status."""
    lost: int
    queues: dict[str, QueueLoad]


def group_gate(group: str) -> str:
    return f"group:{group}"


async def workers(store: Store, drain: str | None = None) -> list[dict[str, Any]]:
    return [json.loads(each) for each in await store.run("workers", {"drain": drain})]


async def agents(store: Store) -> dict[str, str]:
    return {name.decode(): description.decode() for name, description in sorted(await store.run("agents", {}))}


async def set_limit(store: Store, group: str, limit: int | None) -> None:
    await catch_up(store, await store.run("set_limit", {"gate": group_gate(group), "limit": limit}))


async def statistics(store: Store) -> Statistics:
    counts, lost, lists = await store.run("statistics", {"shelves": list(STATUS_OF_SHELF)})
    queues: dict[str, QueueLoad] = {}
    for name, depth, age in lists:
        known = queues.get(name.decode(), QueueLoad(0, 0))
        queues[name.decode()] = QueueLoad(known.depth + depth, max(known.oldest_seconds, age / 1000))
    return Statistics(dict(zip(STATUS_OF_SHELF.values(), counts, strict=True)), lost, queues)


async def board(
    store: Store, *, session: str | None, ids: Sequence[str] | None, limit: int, tail: int
) -> tuple[dict[str, int], list[TaskView]]:
    """Counts by status and the unfinished tasks. The cost follows `limit`, not the number of tasks."""
    arguments = {"shelves": list(STATUS_OF_SHELF), "session": session, "ids": ids, "limit": limit, "tail": tail}
    counts, views = await store.run("board", arguments)
    return dict(zip(STATUS_OF_SHELF.values(), counts, strict=True)), [TaskView(view) for view in views]


async def busy_sessions(store: Store, *, skip: int, limit: int) -> list[str]:
    """Sessions with unfinished tasks, leaving out the `skip` that were seen last."""
    found: list[str] = []
    while len(found) < limit:
        names, looked_at = await store.run("busy_sessions", {"skip": skip, "count": 1000})
        found += [name.decode() for name in names]
        if looked_at < 1000:
            break
        skip += looked_at
    return found[:limit]


async def events_after(store: Store, cursor: str, count: int) -> list[Event]:
    (entries,) = await store.commands([("XRANGE", f"{store.prefix}events", f"({cursor}", "+", "COUNT", count)])
    found = []
    for entry_id, flat in entries:
        fields = {name.decode(): value.decode() for name, value in zip(flat[::2], flat[1::2], strict=True)}
        found.append(
            Event(
                cursor=entry_id.decode(),
                task_id=fields["task"],
                session_id=fields["session"],
                status=STATUS_OF_SHELF.get(fields["shelf"], fields["shelf"]),
                reason=fields["reason"] or None,
                at=timestamp(int(entry_id.partition(b"-")[0])),
            )
        )
    return found


async def server_info(store: Store) -> dict[str, str]:
    (text,) = await store.commands([("INFO",)])
    return dict(line.split(":", 1) for line in text.decode().splitlines() if ":" in line)
